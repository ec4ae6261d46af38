package source

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// statArchive describes a tar file, perhaps compressed, and identifies its present content.
func statArchive(file string) (archive Layer, id string, err error) {
	info, err := os.Stat(file)
	if err != nil {
		return Layer{}, "", err
	}
	if !info.Mode().IsRegular() {
		return Layer{}, "", errors.New("not a regular file")
	}
	return Layer{Size: info.Size(), open: func() (io.ReadCloser, error) { return os.Open(file) }}, stamp(info), nil
}

// stamp changes whenever a file or its metadata does, without the cost of reading it:
// unlike the modification time, the change time cannot be set back.
func stamp(info fs.FileInfo) string {
	st := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("inode %d, size %d, modified %d, changed %d", st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano())
}

func save(r io.Reader, file string) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	f, err := os.Create(file)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, r)
	return errors.Join(err, f.Close())
}
