// Package qcow2 converts disks to and from QEMU's image format.
package qcow2

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"

	"github.com/bellows-vm/bellows/vm-builder/internal/tool"
)

// FromRaw writes an uncompressed image with no backing file. Both names are relative to dir.
func FromRaw(ctx context.Context, dir, raw, image string) error {
	_, err := tool.QemuImg.Run(ctx, tool.Call{Dir: dir, Args: []string{"convert", "-f", "raw", "-O", "qcow2", raw, image}})
	return err
}

// ToRaw is the reverse of FromRaw, for an image from anywhere. It refuses one that refers
// to other files, through which its author could read the host's.
func ToRaw(ctx context.Context, dir, image, raw string) error {
	if err := checkSelfContained(filepath.Join(dir, image)); err != nil {
		return err
	}
	_, err := tool.QemuImg.Run(ctx, tool.Call{Dir: dir, Args: []string{"convert", "-f", "qcow2", "-O", "raw", image, raw}})
	return err
}

// header is the start of a qcow2 file.
type header struct {
	Magic                [4]byte
	Version              uint32
	BackingFileOffset    uint64
	_                    [8]byte
	Size                 uint64
	_                    [40]byte
	IncompatibleFeatures uint64 // From version 3 on.
}

const externalDataFile = 1 << 2

// readHeader does without `qemu-img info`, since even that opens a data file.
func readHeader(path string) (h header, err error) {
	f, err := os.Open(path)
	if err != nil {
		return h, err
	}
	defer f.Close()
	if err := binary.Read(f, binary.BigEndian, &h); err != nil || string(h.Magic[:]) != "QFI\xfb" {
		return h, errors.New("not a qcow2 file")
	}
	return h, nil
}

// Size returns the number of bytes that a guest sees.
func Size(path string) (uint64, error) {
	h, err := readHeader(path)
	return h.Size, err
}

func checkSelfContained(path string) error {
	switch h, err := readHeader(path); {
	case err != nil:
		return err
	case h.BackingFileOffset != 0:
		return errors.New("it has a backing file")
	case h.Version >= 3 && h.IncompatibleFeatures&externalDataFile != 0:
		return errors.New("it has an external data file")
	}
	return nil
}
