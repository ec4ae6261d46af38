package convert

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/vm-builder/internal/store"
)

// OutputFile is a disk or an archive outside the store. It is written atomically.
type OutputFile struct {
	path string
	work *store.Scratch
}

// NewOutputFile checks that path can be written, so that a build fails early.
func NewOutputFile(path string) (*OutputFile, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("cannot write %s: it exists and is not a regular file", path)
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	store.SweepScratch(filepath.Dir(absolute))
	work, err := store.NewScratch(filepath.Dir(absolute))
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // The scratch directory's name would only confuse.
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write in %s: %w", filepath.Dir(absolute), err)
	}
	return &OutputFile{absolute, work}, nil
}

// Close removes the temporary files.
func (f *OutputFile) Close() { f.work.Remove() }

// Build writes the result of r, without a store.
func (f *OutputFile) Build(ctx context.Context, r Request) error {
	snapshot, err := r.resolve(ctx)
	if err != nil {
		return err
	}
	disk, err := r.convert(ctx, f.work, snapshot)
	if err != nil {
		return err
	}
	built, err := os.Open(disk.Path)
	if err != nil {
		return err
	}
	defer built.Close()
	return f.work.Explain(f.commit(built))
}

// CopyFrom writes a copy of a stored disk. A hard link would let changes to the file corrupt the store.
func (f *OutputFile) CopyFrom(disk string) error {
	stored, err := os.Open(disk)
	if err != nil {
		return err
	}
	defer stored.Close()
	return f.Fill(func(w io.Writer) error {
		_, err := io.Copy(w, stored)
		return err
	})
}

// Fill writes the file with write.
func (f *OutputFile) Fill(write func(io.Writer) error) error {
	temp, err := os.Create(filepath.Join(f.work.Path, "draft"))
	if err != nil {
		return err
	}
	defer temp.Close()
	err = write(temp)
	if err == nil {
		err = f.commit(temp)
	}
	return f.work.Explain(err)
}

func (f *OutputFile) commit(finished *os.File) error {
	if err := finished.Sync(); err != nil {
		return err
	}
	if err := os.Rename(finished.Name(), f.path); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(f.path))
}
