//go:build race

package migrate

// The race detector makes a schedule many times slower. These put each fault at each step once.
const defaultSchedules = 12 * faultSteps
