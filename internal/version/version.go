// Package version names the release that a binary belongs to.
package version

// Version is set by the linker.
var Version = "dev"
