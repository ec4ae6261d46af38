package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/bellows-vm/bellows/proto/units"
)

// qcow2Header is the start of a qcow2 file, as QEMU's docs/interop/qcow2 describes it.
type qcow2Header struct {
	Magic   [4]byte
	Version uint32
	_       [16]byte
	Size    int64
	_       [40]byte
	// Incompatible exists from version 3 on.
	Incompatible uint64
}

const externalDataFile = 1 << 2

func openQcow2(path string, flag int) (*os.File, units.Bytes, error) {
	f, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return nil, 0, fmt.Errorf("the root disk: %w", err)
	}
	size, err := virtualSize(f)
	if err != nil {
		f.Close()
		return nil, 0, fmt.Errorf("the root disk %s %w", path, err)
	}
	return f, size, nil
}

func virtualSize(r io.Reader) (units.Bytes, error) {
	var h qcow2Header
	if err := binary.Read(r, binary.BigEndian, &h); err != nil || string(h.Magic[:]) != "QFI\xfb" || h.Size <= 0 {
		return 0, errors.New("is not a qcow2 file: make the image with vm-builder")
	}
	// QEMU would open whatever file of the host the image names. A backing file is no such
	// danger, because QEMU is told to have none.
	if h.Version >= 3 && h.Incompatible&externalDataFile != 0 {
		return 0, errors.New("refers to an external data file, which is not allowed")
	}
	return units.Bytes(h.Size), nil
}
