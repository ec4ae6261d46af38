package kernelbuild

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// Offsets in a bzImage, from the kernel's Documentation/arch/x86/boot.rst.
const (
	setupSectorsAt  = 0x1f1
	magicAt         = 0x202
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	headerEnd       = 0x250
	sectorSize      = 512
)

// readKernel returns the release and the uncompressed kernel of an unpacked package.
func readKernel(files fs.FS) (release string, vmlinux []byte, err error) {
	const prefix = "boot/vmlinuz-"
	names, err := fs.Glob(files, prefix+"*")
	if err != nil {
		return "", nil, err
	}
	if len(names) != 1 {
		return "", nil, errors.New("the package contains no kernel: use one with a full version in its name, " +
			"linux-image-6.12.*-cloud-amd64")
	}
	image, err := fs.ReadFile(files, names[0])
	if err != nil {
		return "", nil, err
	}
	vmlinux, err = decompress(image)
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", names[0], err)
	}
	return strings.TrimPrefix(names[0], prefix), vmlinux, nil
}

// decompress returns the ELF kernel in a bzImage, so that the guest does not have to decompress it at every boot.
func decompress(image []byte) ([]byte, error) {
	if len(image) < headerEnd || !bytes.HasPrefix(image[magicAt:], []byte("HdrS")) {
		return nil, errors.New("not an x86 kernel")
	}
	start := (int(image[setupSectorsAt])+1)*sectorSize + int(binary.LittleEndian.Uint32(image[payloadOffsetAt:]))
	// The last four bytes of the payload are its uncompressed size.
	end := start + int(binary.LittleEndian.Uint32(image[payloadLengthAt:])) - 4
	if end <= start || end > len(image) {
		return nil, errors.New("the kernel is truncated")
	}
	decoder, err := zstd.NewReader(nil)
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	vmlinux, err := decoder.DecodeAll(image[start:end], nil)
	if errors.Is(err, zstd.ErrMagicMismatch) {
		return nil, errors.New("the kernel is not compressed with zstd, as Debian's 6.12 is")
	}
	return vmlinux, err
}
