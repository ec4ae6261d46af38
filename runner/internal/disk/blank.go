package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/internal/diskspace"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// tempPrefix starts the name of a volume's file until it is formatted.
const tempPrefix = "." + runnerapi.VolumeFile + "."

// mayOverwrite reports whether a volume is blank. A directory is if it is empty, and a device if both its ends are
// zeros. unused is the driver's word, from Desired.Unused, that a device has no data whatever it reads as. Even
// then an ext4 is not blank.
func mayOverwrite(d runnerapi.Disk, unused bool) (bool, error) {
	path, device, err := volumePath(d)
	if err != nil {
		return false, err
	}
	c, err := inspect(path)
	if !device && errors.Is(err, fs.ErrNotExist) {
		name, err := foreignFile(d.Source)
		return err == nil && name == "", err
	}
	return err == nil && (c.blank || device && unused && c.uuid == ""), err
}

// foreignFile returns the name of a file that keeps a directory from being blank, or "".
func foreignFile(dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if name := e.Name(); !strings.HasPrefix(name, tempPrefix) && name != "lost+found" && name != ".snapshot" {
			return name, nil
		}
	}
	return "", err
}

// prepareVolume formats a volume if, and only if, it is blank.
func prepareVolume(ctx context.Context, d runnerapi.Disk, capacity units.Bytes, unused bool, label string) error {
	path, device, err := volumePath(d)
	if err != nil {
		return err
	}
	if device {
		// Two runners must not both find it blank. QEMU's own lock comes later.
		lock, err := os.Open(path)
		if err != nil {
			return err
		}
		defer lock.Close()
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
			return err
		}
	}
	if blank, err := mayOverwrite(d, unused); !blank {
		return err
	}
	if d.ReadOnly {
		return errors.New("the volume is blank, and cannot be formatted as it is read-only")
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if !device && errors.Is(err, fs.ErrNotExist) {
		return createVolume(d.Source, capacity, func(f *os.File) error { return format(ctx, f, label, false, true) })
	} else if err != nil {
		return err
	}
	defer f.Close()
	return format(ctx, f, label, false, false)
}

// createVolume creates the file atomically, and never replaces an existing one.
//
// SMB has no hard links, NFS has no RENAME_NOREPLACE, and either can be mounted without locks. So each runner
// creates a temporary file, removes all others, and only then looks for the final name. Of two runners, one
// either finds the other's result or takes away the file that the other would rename.
func createVolume(dir string, capacity units.Bytes, fill func(*os.File) error) error {
	f, err := os.CreateTemp(dir, tempPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if err := removeOtherTemps(f.Name()); err != nil {
		return err
	}
	path := filepath.Join(dir, runnerapi.VolumeFile)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	free, _, err := diskspace.Free(dir)
	if err != nil {
		return err
	}
	size := fileSize(free, capacity)
	if size < minVolume {
		return fmt.Errorf("the volume has only %s free of its %s", size, capacity)
	}
	err = f.Truncate(int64(size))
	if err == nil {
		err = fill(f)
	}
	// An SMB server may refuse to rename a file that is open.
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return atomicfile.SyncDir(dir)
}

func removeOtherTemps(own string) error {
	dir, ownName := filepath.Split(own)
	entries, err := os.ReadDir(dir)
	for _, e := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ownName }) {
		if strings.HasPrefix(e.Name(), tempPrefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, e.Name())))
		}
	}
	return err
}
