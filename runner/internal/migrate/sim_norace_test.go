//go:build !race

package migrate

const defaultSchedules = 10_000
