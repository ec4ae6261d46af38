package datadir

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// modesFile is in a generation of private files. No other file's name may start with two dots.
const modesFile = "..modes"

// WriteDurably is Write for files that must outlast a loss of power. If they are private, only their owner can read
// them, and their own modes are recorded beside them, for Read.
func WriteDurably(dir string, files []guestapi.File, private bool) error {
	w := writer{dirMode: 0o755, own: (*os.File).Sync}
	w.sync = func(name string) error { return atomicfile.SyncDir(path.Join(dir, name)) }
	if err := checkPaths(files); err != nil {
		return err
	} else if !private {
		return w.write(dir, files)
	}
	modes := map[string]fs.FileMode{}
	files = slices.Clone(files)
	for i, f := range files {
		modes[f.Path], files[i].Mode = f.Mode.Perm(), 0o600
	}
	data, err := json.Marshal(modes)
	if err != nil {
		return err
	}
	w.dirMode = 0o700
	return w.write(dir, append(files, guestapi.File{Path: modesFile, Mode: 0o600, Data: data}))
}

// restoreModes gives the files of a generation the modes that are recorded in it, if any.
func restoreModes(dir string, files []guestapi.File) error {
	data, err := os.ReadFile(path.Join(dir, modesFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var modes map[string]fs.FileMode
	err = json.Unmarshal(data, &modes)
	for i, f := range files {
		files[i].Mode = modes[f.Path]
	}
	return err
}
