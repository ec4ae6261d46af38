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

// Drives are a machine's raw disks: its empty disks, its volumes and its swap.
type Drives struct {
	// Dir is the runner's directory.
	Dir     string
	Machine runnerapi.Machine
}

// Opened is the drives, for QEMU.
type Opened struct {
	Drives []qemu.Drive
	Files  []*os.File
}

// Close closes the runner's copies.
func (o Opened) Close() {
	for _, f := range o.Files {
		f.Close()
	}
}

func (d Drives) scratch() string { return filepath.Join(d.Dir, runnerapi.ScratchDir) }

// Discard removes those that last only for one boot.
func (d Drives) Discard() { _ = os.RemoveAll(d.scratch()) }

// Open makes the drives to boot with.
func (d Drives) Open(ctx context.Context, capacities map[string]units.Bytes) (Opened, error) {
	d.Discard()
	return d.open(os.O_CREATE|os.O_EXCL, func(disk runnerapi.Disk, f *os.File) error {
		return format(ctx, f, disk.Quotas, true)
	},
		func(disk runnerapi.Disk) error { return prepareVolume(ctx, disk, capacities[disk.Name]) })
}

// OpenIncoming makes blank drives for a migration to fill, and opens the volumes as they are.
func (d Drives) OpenIncoming(offered []qemu.Drive) (Opened, error) {
	d.Discard()
	return d.openSame(os.O_CREATE|os.O_EXCL, offered)
}

// Reopen opens the drives of a VM that sleeps, as they are.
func (d Drives) Reopen(had []qemu.Drive) (Opened, error) { return d.openSame(0, had) }

func (d Drives) openSame(create int, had []qemu.Drive) (Opened, error) {
	o, err := d.open(create, func(runnerapi.Disk, *os.File) error { return nil },
		func(runnerapi.Disk) error { return nil })
	if err == nil && !slices.Equal(o.Drives, had) {
		o.Close()
		return Opened{}, errors.New("the VM has other disks than this runner was told to expect, " +
			"or other volumes under their names")
	}
	return o, err
}

// open takes the flags that create a file, or none.
func (d Drives) open(
	create int, fill func(runnerapi.Disk, *os.File) error, prepare func(runnerapi.Disk) error,
) (o Opened, err error) {
	add := func(name string, drive qemu.Drive, f *os.File, problem error) {
		if f != nil {
			o.Drives, o.Files = append(o.Drives, drive), append(o.Files, f)
		}
		if problem != nil {
			err = fmt.Errorf("disk %s: %w", name, problem)
		}
	}
	for i, disk := range d.Machine.Disks {
		drive := qemu.Drive{Serial: Serial(i)}
		switch {
		case err != nil:
		case disk.Kind == runnerapi.EmptyDisk:
			f, problem := d.openScratch(create, drive.Serial, disk.Size)
			if problem == nil {
				problem = fill(disk, f)
			}
			add(disk.Name, drive, f, problem)
		case disk.Kind == runnerapi.Volume:
			var f *os.File
			problem := prepare(disk)
			drive.ReadOnly = disk.ReadOnly
			if problem == nil {
				f, drive.Volume, problem = openVolume(disk)
			}
			add(disk.Name, drive, f, problem)
		}
	}
	if err == nil && d.Machine.Swap > 0 {
		f, problem := d.openScratch(create, guestapi.SwapSerial, d.Machine.Swap)
		add(guestapi.SwapSerial, qemu.Drive{Serial: guestapi.SwapSerial}, f, problem)
	}
	if err != nil {
		o.Close()
		return Opened{}, err
	}
	return o, nil
}

func (d Drives) openScratch(create int, serial string, size units.Bytes) (*os.File, error) {
	if err := os.MkdirAll(d.scratch(), 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(d.scratch(), serial), os.O_RDWR|create, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrScratchGone
	} else if err != nil || create == 0 {
		return f, err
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
