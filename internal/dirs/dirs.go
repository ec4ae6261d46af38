// Package dirs says where Bellows keeps files on one host.
package dirs

import (
	"fmt"
	"os"
	"os/user"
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

// SleepKey returns the path of the key that encrypts snapshots: $BELLOWS_SLEEP_KEY, else a file in the
// user's state directory. That is outside Home, so that a copy of Home lacks it. The file may not exist yet.
func SleepKey() (string, error) {
	if file := os.Getenv("BELLOWS_SLEEP_KEY"); filepath.IsAbs(file) {
		return file, nil
	} else if file != "" {
		return "", fmt.Errorf("BELLOWS_SLEEP_KEY is %q, which is not an absolute path", file)
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "bellows", "sleep.key"), nil
	}
	home := os.Getenv("HOME")
	if home == "" {
		// A system service has no $HOME.
		u, err := user.Current()
		if err != nil {
			return "", fmt.Errorf("cannot choose a file for the snapshot key (%w): set BELLOWS_SLEEP_KEY", err)
		}
		home = u.HomeDir
	}
	return filepath.Join(home, ".local", "state", "bellows", "sleep.key"), nil
}
