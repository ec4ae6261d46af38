//go:build long

package vmtest

func init() { Long = true }
