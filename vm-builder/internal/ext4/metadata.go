package ext4

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/vm-builder/internal/rootfs"
)

// plainWord matches the strings that debugfs takes literally. Only the names of devices and of extended attributes are
// passed to it.
var plainWord = regexp.MustCompile(`^[\w.][\w.:+@,=%~/-]{0,254}$`)

const plainWordRule = "may only contain ASCII letters, digits and _.:+@,=%~-"

// setMetadata replaces the metadata that files got from the staging directory.
func setMetadata(ctx context.Context, dir string, files []file) error {
	return runScript(ctx, dir, nil, func(s *script) error {
		for _, f := range files {
			s.setAttrs(f)
			if err := errors.Join(s.setDevice(f), s.setXattrs(f)); err != nil {
				return fmt.Errorf("%.200q: %w", f.path, err)
			}
		}
		return nil
	}, "-w")
}

func (s *script) setAttrs(f file) {
	s.add("sif %s mode %#o", f.inode, uint32(f.Kind)|f.Perm)
	s.add("sif %s uid %d", f.inode, f.UID)
	s.add("sif %s gid %d", f.inode, f.GID)

	// ext4 keeps seconds in a signed word. A second word has two bits that extend it to the
	// year 2446, and the nanoseconds.
	const latest = 3<<32 + 1<<31 - 1
	seconds := min(max(f.ModTime.Unix(), 0), latest)
	epoch := (seconds - int64(int32(seconds))) >> 32
	for _, field := range []string{"mtime", "atime", "ctime"} {
		s.add("sif %s %s @%d", f.inode, field, seconds)
	}
	if extra := int64(f.ModTime.Nanosecond())<<2 | epoch; extra != 0 {
		s.add("sif %s mtime_extra %d", f.inode, extra)
	}
}

// setDevice turns a device's placeholder FIFO into the device.
func (s *script) setDevice(f file) error {
	if f.Kind != rootfs.CharDevice && f.Kind != rootfs.BlockDevice {
		return nil
	}
	name := path.Base(f.path)
	if !plainWord.MatchString(name) {
		return errors.New("a device's name " + plainWordRule)
	}
	// The first word is the old 16-bit encoding. When it is 0, Linux reads the second.
	word := 1
	if f.Major <= 0xff && f.Minor <= 0xff {
		word = 0
	}
	s.add("sif %s block[%d] %d", f.inode, word, unix.Mkdev(f.Major, f.Minor))
	// A directory entry records the file's type, and only recreating the entry updates it.
	s.add("cd %s", f.parent)
	s.add("unlink %s", name)
	s.add("ln %s %s", f.inode, name)
	return nil
}

func (s *script) setXattrs(f file) error {
	const blockHeader, entryHeader = 36, 16
	remaining := blockSize - blockHeader
	for _, name := range slices.Sorted(maps.Keys(f.Xattrs)) {
		value := f.Xattrs[name]
		if !plainWord.MatchString(name) {
			return fmt.Errorf("the name of the extended attribute %.200q %s", name, plainWordRule)
		}
		remaining -= entryHeader + units.Bytes(len(name)).RoundUp(4) + units.Bytes(len(value)).RoundUp(4)
		if remaining < 0 {
			return fmt.Errorf("its extended attributes take more than the %s that ext4 has for them", blockSize)
		}
		s.values++
		valueFile := fmt.Sprintf("xattr-%d", s.values)
		if err := os.WriteFile(filepath.Join(s.dir, valueFile), []byte(value), 0o600); err != nil {
			return err
		}
		s.add("ea_set -f %s %s %s", valueFile, f.inode, name)
	}
	return nil
}
