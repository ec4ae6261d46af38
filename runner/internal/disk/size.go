package disk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// VolumeSize returns the size that a volume's disk should have now, which is never less than
// it has. If that comes with an error, the storage below falls short.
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
		return size, errors.New("the storage below it is full, so a write that needs room will pause the guest")
	case size < capacity/4*3:
		// Less than that is more than a file system takes for itself.
		return size, fmt.Errorf("it has %s of its %s, as the storage below it has no more room", size, capacity)
	default:
		return size, nil
	}
}

// fileSize returns how large a volume's file should be. A guest copes with a full disk, but
// not with writes that fail below it.
func fileSize(room, capacity units.Bytes) units.Bytes {
	return min(capacity, room-room/100).RoundDown(units.MiB)
}

func freeSpace(dir string) (units.Bytes, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(dir, &stat)
	return units.Bytes(stat.Bavail) * units.Bytes(stat.Bsize), err
}
