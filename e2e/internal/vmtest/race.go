//go:build race

package vmtest

func init() { raceDetector = true }
