package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// Serial returns the serial number of the machine's disk with that index. A name could be too long for one.
func Serial(index int) string { return "disk" + strconv.Itoa(index) }

// ErrScratchGone is the error for an empty disk or swap that has been deleted.
var ErrScratchGone = errors.New("its file is gone")

func (s Store) scratch() string { return filepath.Join(s.Dir, runnerapi.ScratchDir) }

// bootDrives formats the volumes that are blank, and new scratch disks.
func (s Store) bootDrives(ctx context.Context, f *Files, capacities map[string]units.Bytes) error {
	for _, d := range s.Machine.Disks {
		if d.Kind != runnerapi.Volume {
			continue
		}
		if err := prepareVolume(ctx, d, capacities[d.Name]); err != nil {
			return fmt.Errorf("disk %s: %w", d.Name, err)
		}
	}
	return s.openDrives(f, true, func(d runnerapi.Disk, file *os.File) error { return format(ctx, file, d.Quotas, true) })
}

// openSameDrives fails unless the drives are the ones that the VM had.
func (s Store) openSameDrives(f *Files, create bool, had []qemu.Drive) error {
	err := s.openDrives(f, create, func(runnerapi.Disk, *os.File) error { return nil })
	if err == nil && !slices.Equal(f.Drives, had) {
		return errors.New("the VM's disks differ from those in this runner's spec, or their names refer to other volumes")
	}
	return err
}

// openDrives adds the empty disks, the volumes and the swap disk to f. It calls fill for each empty disk.
func (s Store) openDrives(f *Files, create bool, fill func(runnerapi.Disk, *os.File) error) error {
	if create {
		_ = os.RemoveAll(s.scratch())
	}
	add := func(name string, drive qemu.Drive, file *os.File, err error) error {
		f.Drives, f.DriveFiles = append(f.Drives, drive), append(f.DriveFiles, file)
		if err != nil {
			return fmt.Errorf("disk %s: %w", name, err)
		}
		return nil
	}
	for i, d := range s.Machine.Disks {
		var file *os.File
		var err error
		drive := qemu.Drive{Serial: Serial(i)}
		switch d.Kind {
		case runnerapi.EmptyDisk:
			file, err = s.openScratch(create, drive.Serial, d.Size)
			if err == nil {
				err = fill(d, file)
			}
		case runnerapi.Volume:
			drive.ReadOnly = d.ReadOnly
			file, drive.Volume, err = openVolume(d)
		default:
			continue
		}
		if err := add(d.Name, drive, file, err); err != nil {
			return err
		}
	}
	if s.Machine.Swap <= 0 {
		return nil
	}
	file, err := s.openScratch(create, guestapi.SwapSerial, s.Machine.Swap)
	return add(guestapi.SwapSerial, qemu.Drive{Serial: guestapi.SwapSerial}, file, err)
}

func (s Store) openScratch(create bool, serial string, size units.Bytes) (*os.File, error) {
	path := filepath.Join(s.scratch(), serial)
	if !create {
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, ErrScratchGone
		}
		return f, err
	}
	if err := os.MkdirAll(s.scratch(), 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return f, f.Truncate(int64(size.RoundUp(units.MiB)))
}

// Mounts returns what the guest is told of a machine's disks.
func Mounts(m runnerapi.Machine) (mounts []guestapi.Mount) {
	for i, d := range m.Disks {
		mount := guestapi.Mount{Name: d.Name, Kind: guestapi.MountDisk, Path: d.MountPath, ReadOnly: d.ReadOnly}
		switch d.Kind {
		case runnerapi.Tmpfs:
			mount.Kind, mount.Size = guestapi.MountTmpfs, d.Size
		case runnerapi.Files:
			mount.Kind = guestapi.MountFiles
		default:
			mount.Serial, mount.Discard, mount.Quotas, mount.FromImage = Serial(i), d.Discard, d.Quotas, d.FromImage
		}
		mounts = append(mounts, mount)
	}
	return mounts
}
