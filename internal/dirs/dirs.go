// Package dirs says where Bellows keeps files on one host.
package dirs

import (
	"fmt"
	"os"
	"path/filepath"
)

// Home returns the directory of images and VMs: $BELLOWS_HOME, else bellows under the user's
// data directory. The path is absolute and may not exist yet.
func Home() (string, error) {
	if dir := os.Getenv("BELLOWS_HOME"); dir != "" {
		return filepath.Abs(dir)
	}
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "bellows"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("cannot choose a directory for VMs and images (%w): set BELLOWS_HOME", err)
	}
	return filepath.Join(home, ".local", "share", "bellows"), nil
}

// Cache returns the directory of kernels and other files that can be made again:
// $BELLOWS_CACHE, else bellows under the user's cache directory.
func Cache() (string, error) {
	if dir := os.Getenv("BELLOWS_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("cannot choose a cache directory (%w): set BELLOWS_CACHE", err)
	}
	return filepath.Join(dir, "bellows"), nil
}
