package disk

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// Serial returns the serial number of the machine's disk with that index. A disk's name may be too long to be one.
func Serial(index int) string { return "disk" + strconv.Itoa(index) }

// ErrScratchGone means that the file of an empty disk or of the swap disk has been deleted.
var ErrScratchGone = errors.New("its file is missing")

func (s Store) scratch() string { return filepath.Join(s.Dir, runnerapi.ScratchDir) }

func (s Store) bootDrives(ctx context.Context, f *Files, want runnerapi.Desired) error {
	for _, d := range s.Machine.Disks {
		if d.Kind != runnerapi.Volume {
			continue
		}
		label, err := s.checkImport(d)
		if err == nil {
			err = prepareVolume(ctx, d, want.Capacities[d.Name], want.Unused[d.Name], label)
		}
		if err != nil {
			return fmt.Errorf("disk %s: %w", d.Name, err)
		}
	}
	fill := func(d runnerapi.Disk, file *os.File) error { return format(ctx, file, "", d.Quotas, true) }
	return s.openDrives(f, true, fill, func(_ string, d runnerapi.Disk) (*os.File, string, error) { return openVolume(d) })
}

func (s Store) openSameDrives(f *Files, create bool, had []qemu.Drive, copies Copies, unused map[string]bool) error {
	open := func(serial string, d runnerapi.Disk) (*os.File, string, error) {
		i := slices.IndexFunc(had, func(o qemu.Drive) bool { return o.Serial == serial })
		if c, copied := copies[serial]; copied && i >= 0 {
			file, err := createCopy(d, c, unused[d.Name])
			return file, had[i].Volume, err
		}
		return openVolume(d)
	}
	err := s.openDrives(f, create, func(runnerapi.Disk, *os.File) error { return nil }, open)
	if err == nil && !slices.Equal(f.Drives, had) {
		return errors.New("the VM's disks differ from those in this runner's spec, or their names refer to other volumes")
	}
	return err
}

// openDrives adds the empty disks, the volumes and the swap disk to f. It calls fill for each empty disk, and open
// for each volume.
func (s Store) openDrives(
	f *Files, create bool, fill func(runnerapi.Disk, *os.File) error,
	open func(serial string, d runnerapi.Disk) (file *os.File, uuid string, err error),
) error {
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
			file, drive.Volume, err = open(drive.Serial, d)
			if err == nil {
				err = f.openBacking(drive.Serial, file)
			}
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

// Part is a disk that a snapshot can include.
type Part struct {
	// Node is its name in QEMU.
	Node string
	Part snapstore.PartName
}

// Parts returns the disks of a machine that the guest can write to.
func Parts(m runnerapi.Machine) []Part {
	parts := []Part{{qemu.RootDisk, snapstore.RootPart}}
	for i, d := range m.Disks {
		if d.Kind == runnerapi.EmptyDisk {
			parts = append(parts, Part{Serial(i), snapstore.ScratchPart(Serial(i))})
		} else if d.Kind == runnerapi.Volume && !d.ReadOnly {
			parts = append(parts, Part{Serial(i), snapstore.VolumePart(d.Name)})
		}
	}
	if m.Swap > 0 {
		parts = append(parts, Part{guestapi.SwapSerial, snapstore.ScratchPart(guestapi.SwapSerial)})
	}
	return parts
}

// Mounts describes a machine's disks to the guest.
func Mounts(m runnerapi.Machine) (mounts []guestapi.Mount) {
	for i, d := range m.Disks {
		mount := guestapi.Mount{
			Name: d.Name, Kind: guestapi.MountDisk, Path: d.MountPath, ReadOnly: d.ReadOnly, Sealed: d.Sealed,
		}
		switch d.Kind {
		case runnerapi.Tmpfs:
			mount.Kind, mount.Size = guestapi.MountTmpfs, d.Size
		case runnerapi.Files:
			mount.Kind, mount.Owner, mount.SubPath = guestapi.MountFiles, d.Owner, d.SubPath
		default:
			mount.Serial, mount.Discard, mount.Quotas, mount.FromImage = Serial(i), d.Discard, d.Quotas, d.FromImage
		}
		mounts = append(mounts, mount)
	}
	return mounts
}

// format creates an ext4 that fills f. zeroed says that f is known to hold only zeros.
func format(ctx context.Context, f *os.File, label string, quotas, zeroed bool) error {
	program, err := findMke2fs()
	if err != nil {
		return err
	}
	// Explicit features and sizes give the same file system whatever the host's mke2fs.conf says.
	features := "none,has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize," +
		"sparse_super,large_file,filetype,resize_inode,dir_index,ext_attr"
	extended := "root_owner=0:0,nodiscard,lazy_itable_init=1"
	if quotas {
		features, extended = features+",quota,project", extended+",quotatype=prjquota"
	}
	if zeroed {
		extended += ",assume_storage_prezeroed=1"
	}
	cmd := exec.CommandContext(ctx, program, "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "16384",
		"-m", "0", "-L", label, "-O", features, "-E", extended, "/proc/self/fd/3")
	cmd.ExtraFiles = []*os.File{f}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("create a file system: %s (%w)", bytes.TrimSpace(out), err)
	}
	return f.Sync()
}

func findMke2fs() (string, error) {
	for _, name := range []string{"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("mke2fs is not installed (Debian: apt install e2fsprogs)")
}

type content struct {
	blank bool
	// uuid and label are those of an ext4, and are empty for anything else.
	uuid, label string
}

// edge is how much of each end of a disk must be zeros for it to count as blank. Every file system, partition table,
// RAID and volume manager has a signature within it.
const edge = units.MiB

func inspect(path string) (content, error) {
	// An overlay has the file system of its base.
	f, err := os.Open(cmp.Or(backingOf(path), path))
	if err != nil {
		return content{}, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return content{}, err
	}
	if units.Bytes(size) < 2*edge {
		return content{}, fmt.Errorf("it has only %d bytes", size)
	}
	ends := make([]byte, 2*edge)
	_, headErr := f.ReadAt(ends[:edge], 0)
	_, tailErr := f.ReadAt(ends[edge:], size-int64(edge))
	if err := errors.Join(headErr, tailErr); err != nil {
		return content{}, err
	}
	if uuid := ext4UUID(ends); uuid != "" {
		const labelOffset = 1024 + 0x78
		label, _, _ := bytes.Cut(ends[labelOffset:][:16], []byte{0})
		return content{uuid: uuid, label: string(label)}, nil
	}
	return content{blank: !slices.ContainsFunc(ends, func(b byte) bool { return b != 0 })}, nil
}

// ext4UUID returns "" unless a disk that starts with these bytes has an ext4.
func ext4UUID(start []byte) string {
	// The magic number alone is short enough to occur in random bytes. The block size's logarithm is at most 6.
	const superblock, logBlockSize, magic, uuid = 1024, 0x18, 0x38, 0x68
	s := start[superblock:]
	if string(s[magic:magic+2]) == "\x53\xef" && binary.LittleEndian.Uint32(s[logBlockSize:]) <= 6 {
		return hex.EncodeToString(s[uuid : uuid+16])
	}
	return ""
}
