package dirs

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
)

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
