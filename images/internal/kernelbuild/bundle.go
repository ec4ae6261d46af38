// Package kernelbuild builds guest kernel bundles, in the format that package kernel defines: from Debian's cloud
// kernel package, or by compiling a tuned kernel with only what a Bellows VM needs.
package kernelbuild

import (
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/bellows-vm/bellows/internal/cachedir"
	"github.com/bellows-vm/bellows/internal/kernel"
)

// existingBundle returns the Info of the bundle in dir, or the zero Info if it is missing or damaged.
func existingBundle(dir string) kernel.Info {
	b, err := kernel.Open(dir)
	if err != nil || checkPVH(b.Image()) != nil {
		return kernel.Info{}
	}
	return b.Info
}

// commitBundle checks that QEMU can boot the kernel in the draft, writes its Info and publishes it.
func commitBundle(draft *cachedir.Draft, info kernel.Info) error {
	if err := checkPVH(filepath.Join(draft.Out, kernel.ImageFile)); err != nil {
		return fmt.Errorf("QEMU cannot boot Linux %s: %w", info.Release, err)
	}
	data, err := json.MarshalIndent(info, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(draft.Out, kernel.InfoFile), append(data, '\n'), 0o644); err != nil {
		return err
	}
	return draft.Commit()
}

func checkPVH(path string) error {
	f, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	for _, segment := range f.Progs {
		if segment.Type != elf.PT_NOTE {
			continue
		}
		notes, err := io.ReadAll(segment.Open())
		if err != nil {
			return err
		}
		if hasPVHNote(notes) {
			return nil
		}
	}
	return errors.New("it has no PVH entry point (CONFIG_PVH)")
}

// hasPVHNote looks through the notes of an x86 ELF file for the PVH entry point.
func hasPVHNote(notes []byte) bool {
	const (
		headerSize  = 12
		phys32Entry = 18 // XEN_ELFNOTE_PHYS32_ENTRY
	)
	word := func(offset int) int { return int(binary.LittleEndian.Uint32(notes[offset:])) }
	padded := func(size int) int { return (size + 3) &^ 3 }
	for len(notes) >= headerSize {
		nameSize, valueSize, kind := word(0), word(4), word(8)
		size := headerSize + padded(nameSize) + padded(valueSize)
		if size > len(notes) {
			break
		}
		if kind == phys32Entry && string(notes[headerSize:headerSize+nameSize]) == "Xen\x00" {
			return true
		}
		notes = notes[size:]
	}
	return false
}
