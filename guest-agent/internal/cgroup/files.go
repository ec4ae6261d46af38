package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// setting is a value for one of a cgroup's files.
type setting struct{ file, value string }

// create makes a cgroup and applies its settings in order.
func create(group string, settings ...setting) error {
	if err := os.Mkdir(mountPoint+group, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return set(group, settings...)
}

func set(group string, settings ...setting) error {
	for _, s := range settings {
		path := mountPoint + group + "/" + s.file
		// Not an os.File, which would be registered with the poller for this one write.
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			_, err = unix.Write(fd, []byte(s.value))
			unix.Close(fd)
		}
		if err != nil {
			return fmt.Errorf("write %q to %s: %w", s.value, path, err)
		}
	}
	return nil
}

// remove removes an empty cgroup, after those that its processes have made inside it.
func remove(dir string) error {
	var groups []string
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			groups = append(groups, path)
		}
		return err
	})
	for _, group := range slices.Backward(groups) {
		err = errors.Join(err, os.Remove(group))
	}
	return err
}
