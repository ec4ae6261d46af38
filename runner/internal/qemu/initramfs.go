package qemu

import (
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/cavaliergopher/cpio"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/kernel"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// BuildInitramfs returns the archive as a file in memory.
func BuildInitramfs(agent string, k kernel.Bundle) (*os.File, error) {
	fd, err := unix.MemfdCreate("initramfs", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make the initramfs: %w", err)
	}
	f := os.NewFile(uintptr(fd), "initramfs")
	if err := writeInitramfs(cpio.NewWriter(f), agent, k); err != nil {
		f.Close()
		return nil, fmt.Errorf("make the initramfs: %w", err)
	}
	return f, nil
}

func writeInitramfs(archive *cpio.Writer, agent string, k kernel.Bundle) error {
	if err := addToArchive(archive, "init", agent); err != nil {
		return err
	}
	modules, err := k.Modules()
	if err != nil {
		return err
	}
	folder := path.Base(guestapi.ModulesDir)
	if err := archive.WriteHeader(&cpio.Header{Name: folder, Mode: cpio.TypeDir | 0o755}); err != nil {
		return err
	}
	for _, m := range modules {
		if err := addToArchive(archive, path.Join(folder, filepath.Base(m)), m); err != nil {
			return err
		}
	}
	return archive.Close()
}

func addToArchive(archive *cpio.Writer, name, source string) error {
	f, err := os.Open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&cpio.Header{Name: name, Mode: cpio.TypeReg | 0o755, Size: info.Size()}); err != nil {
		return err
	}
	_, err = io.Copy(archive, f)
	return err
}
