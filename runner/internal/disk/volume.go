package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// tempPrefix starts the name of a volume's file until it is formatted.
	tempPrefix = "." + runnerapi.VolumeFile + "."
	// minVolume is the smallest disk that is created, and the smallest step by which one grows.
	minVolume = 8 * units.MiB
)

func volumePath(d runnerapi.Disk) (path string, device bool, err error) {
	info, err := os.Stat(d.Source)
	if err != nil || !info.IsDir() {
		return d.Source, true, err
	}
	return filepath.Join(d.Source, runnerapi.VolumeFile), false, nil
}

// prepareVolume formats a volume if, and only if, it is blank.
func prepareVolume(ctx context.Context, d runnerapi.Disk, capacity units.Bytes) error {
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
	c, err := inspect(path)
	missing := !device && errors.Is(err, fs.ErrNotExist)
	switch {
	case !missing && (err != nil || !c.blank):
		return err
	case d.ReadOnly:
		return errors.New("the volume is blank, and cannot be formatted as it is read-only")
	case missing:
		return createVolume(ctx, d.Source, capacity)
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return format(ctx, f, false, false)
}

// createVolume creates the file atomically, and never replaces an existing one.
func createVolume(ctx context.Context, dir string, capacity units.Bytes) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if name := e.Name(); strings.HasPrefix(name, tempPrefix) {
			_ = os.Remove(filepath.Join(dir, name))
		} else if name != "lost+found" && name != ".snapshot" {
			// Otherwise the workload would start with an empty disk, and appear to have lost its data.
			return fmt.Errorf("the volume has files (%q) that the guest would not see, since a VM keeps its disk in one file, "+
				"%s: copy them into a blank volume from inside the VM", name, runnerapi.VolumeFile)
		}
	}
	free, err := freeSpace(dir)
	if err != nil {
		return err
	}
	size := fileSize(free, capacity)
	if size < minVolume {
		return fmt.Errorf("the volume has only %s free of its %s", size, capacity)
	}
	f, err := os.CreateTemp(dir, tempPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	err = f.Truncate(int64(size))
	if err == nil {
		err = format(ctx, f, false, true)
	}
	if err == nil {
		err = os.Link(f.Name(), filepath.Join(dir, runnerapi.VolumeFile))
	}
	return errors.Join(err, atomicfile.SyncDir(dir))
}

// openVolume bypasses the page cache where it can, since another host with the same volume would not see it.
func openVolume(d runnerapi.Disk) (f *os.File, uuid string, err error) {
	path, _, err := volumePath(d)
	if err != nil {
		return nil, "", err
	}
	c, err := inspect(path)
	if err != nil {
		return nil, "", err
	}
	if c.uuid == "" {
		return nil, "", errors.New("the volume holds something other than an unpartitioned ext4, and is left as it is; " +
			"to discard its content, zero its first and last MiB")
	}
	access := os.O_RDWR
	if d.ReadOnly {
		access = os.O_RDONLY
	}
	f, err = os.OpenFile(path, access|syscall.O_DIRECT, 0)
	if errors.Is(err, syscall.EINVAL) {
		f, err = os.OpenFile(path, access, 0)
	}
	return f, c.uuid, err
}

// VolumeSize returns the size that a volume's disk should have now, which is never less than its current size. A size
// with an error means that the underlying storage is too small.
func VolumeSize(d runnerapi.Disk, capacity units.Bytes) (units.Bytes, error) {
	path, device, err := volumePath(d)
	if err != nil {
		return 0, err
	}
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	end, err := f.Seek(0, io.SeekEnd)
	has := units.Bytes(end)
	if err != nil || device {
		return has, err
	}
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(f.Fd()), &stat); err != nil {
		return 0, err
	}
	allocated := units.Bytes(stat.Blocks) * 512
	free, err := freeSpace(d.Source)
	if err != nil {
		return 0, err
	}
	return planSize(has, allocated, free, capacity)
}

func planSize(has, allocated, free, capacity units.Bytes) (units.Bytes, error) {
	size := fileSize(allocated+free, capacity)
	if size < has+minVolume {
		size = has
	}
	switch {
	case free < minVolume && allocated+free < size:
		return size, errors.New("its underlying storage is full, so a write that needs more space will pause the guest")
	case size < capacity/4*3:
		// A file system's own overhead does not explain such a shortfall.
		return size, fmt.Errorf("it has %s of its %s, as its underlying storage has no more free space", size, capacity)
	default:
		return size, nil
	}
}

// fileSize returns how large a volume's file should be. A guest copes with a full disk, but not with failed writes.
func fileSize(available, capacity units.Bytes) units.Bytes {
	return min(capacity, available-available/100).RoundDown(units.MiB)
}

func freeSpace(dir string) (units.Bytes, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(dir, &stat)
	return units.Bytes(stat.Bavail) * units.Bytes(stat.Bsize), err
}
