//go:build !failpoints

// Package failpoint lets a test hold a program at a named point, so that a fault can be
// made to happen exactly there. Without the build tag failpoints it does nothing.
package failpoint

// At marks a point.
func At(string) {}

// Enabled reports whether a test asks for the behaviour of that name.
func Enabled(string) bool { return false }
