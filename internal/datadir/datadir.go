// Package datadir reads and writes a directory of files that change all at once, laid out as
// the kubelet does a ConfigMap's: each name at the top is a link into ..data, which is a link
// to the present generation. Programs that reload their configuration know that layout.
package datadir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const current = "..data"

// Write replaces the files in dir. own, unless nil, is called on each before it can be seen.
func Write(dir string, files []guestapi.File, own func(*os.File) error) error {
	if err := checkPaths(files); err != nil {
		return err
	}
	return writer{dirMode: 0o755, own: own, sync: func(string) error { return nil }}.write(dir, files)
}

func checkPaths(files []guestapi.File) error {
	for _, f := range files {
		if !fs.ValidPath(f.Path) || strings.HasPrefix(f.Path, "..") {
			return fmt.Errorf("%q is not a valid relative file path", f.Path)
		}
	}
	return nil
}

type writer struct {
	dirMode fs.FileMode
	own     func(*os.File) error
	// sync is called on each directory whose names have changed, before anything relies on them.
	sync func(name string) error
}

func (w writer) write(dir string, files []guestapi.File) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	generation := ".." + rand.Text()
	keep := map[string]bool{current: true, generation: true}
	err = root.Mkdir(generation, w.dirMode)
	for _, f := range files {
		top, _, _ := strings.Cut(f.Path, "/")
		keep[top] = true
		if err == nil {
			err = w.writeFile(root, generation, f)
		}
	}
	if err == nil {
		err = errors.Join(root.Symlink(generation, generation+".link"), root.Rename(generation+".link", current))
	}
	if err != nil {
		return errors.Join(err, root.RemoveAll(generation))
	}
	if err := w.sync("."); err != nil {
		return err
	}
	return relink(root, keep)
}

func (w writer) writeFile(root *os.Root, generation string, f guestapi.File) error {
	name := path.Join(generation, f.Path)
	if err := root.MkdirAll(path.Dir(name), w.dirMode); err != nil {
		return err
	}
	out, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = out.Write(f.Data)
	if err == nil && w.own != nil {
		err = w.own(out)
	}
	err = errors.Join(err, out.Chmod(f.Mode.Perm()), out.Close())
	for name != "." && err == nil {
		name = path.Dir(name)
		err = w.sync(name)
	}
	return err
}

// relink makes the top level hold exactly those names, but keeps directories that others created as mount points.
func relink(root *os.Root, names map[string]bool) error {
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, e := range entries {
		if ours := !e.IsDir() || strings.HasPrefix(e.Name(), ".."); ours && !names[e.Name()] {
			err = errors.Join(err, root.RemoveAll(e.Name()))
		}
		delete(names, e.Name())
	}
	for name := range names {
		if !strings.HasPrefix(name, "..") {
			err = errors.Join(err, root.Symlink(path.Join(current, name), name))
		}
	}
	return err
}

// Read returns the files of one generation, in the order of their paths.
func Read(dir string) ([]guestapi.File, error) {
	link := filepath.Join(dir, current)
	for {
		generation, err := os.Readlink(link)
		if err != nil {
			return nil, err
		}
		files, err := readAll(filepath.Join(dir, generation))
		if now, _ := os.Readlink(link); now == generation {
			return files, err
		}
	}
}

func readAll(dir string) (files []guestapi.File, err error) {
	remaining := guestapi.MaxFiles
	err = filepath.WalkDir(dir, func(name string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() || name == filepath.Join(dir, modesFile) {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		remaining -= units.Bytes(info.Size())
		if remaining < 0 {
			return fmt.Errorf("the files hold more than %s", guestapi.MaxFiles)
		}
		data, err := os.ReadFile(name)
		files = append(files, guestapi.File{Path: strings.TrimPrefix(name, dir+"/"), Mode: info.Mode().Perm(), Data: data})
		return err
	})
	if err != nil {
		return files, err
	}
	return files, restoreModes(dir, files)
}
