package store

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/bellows-vm/bellows/internal/subprocess"
)

// Disk is a root disk or a volume that no guest is using.
type Disk struct {
	// File is raw, or else a qcow2 overlay on Base.
	File, Base string
}

// Flatten durably writes the content of an overlay to a raw, sparse file.
func (d Disk) Flatten(ctx context.Context, to string) error {
	type node = map[string]any
	// A killed QEMU may still hold its lock.
	file := func(name string) node { return node{"driver": "file", "filename": name, "locking": "off"} }
	// Formats and backing files are explicit, because a guest or an image's author has chosen the base's first bytes.
	base := node{"driver": "raw", "file": file(d.Base)}
	if filepath.Base(d.Base) == imageBase {
		base["driver"], base["backing"] = "qcow2", nil
	}
	overlay, err := json.Marshal(node{"driver": "qcow2", "file": file(d.File), "backing": base})
	if err == nil {
		_, err = subprocess.Run(ctx, "qemu-img", "convert", "-t", "writeback", "-O", "raw", "json:"+string(overlay), to)
	}
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
