package source

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

func resolveRootFS(ctx context.Context, path string) (Snapshot, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return resolveFolder(ctx, path)
	}
	archive, id, err := statArchive(path)
	return Snapshot{ID: id, Open: func(string) (Image, error) {
		return Image{Layers: []Layer{archive}, Plain: true}, nil
	}}, err
}

func resolveFolder(ctx context.Context, root string) (Snapshot, error) {
	root, err := filepath.EvalSymlinks(root)
	if err != nil {
		return Snapshot{}, err
	}
	stamps := sha256.New()
	err = walk(ctx, root, func(path string, info fs.FileInfo) error {
		_, err := fmt.Fprintf(stamps, "%q %s\n", path, stamp(info))
		return err
	})
	return Snapshot{ID: fmt.Sprintf("%x", stamps.Sum(nil)), Open: func(scratch string) (Image, error) {
		scratch, err := filepath.EvalSymlinks(scratch)
		if err != nil {
			return Image{}, err
		}
		if strings.HasPrefix(scratch, strings.TrimSuffix(root, "/")+"/") {
			return Image{}, fmt.Errorf("the directory contains %s, where the image is built: "+
				"keep --file and BELLOWS_HOME outside it", filepath.Dir(scratch))
		}
		open := func() (io.ReadCloser, error) {
			r, w := io.Pipe()
			go func() { w.CloseWithError(pack(ctx, w, root)) }()
			return r, nil
		}
		return Image{Layers: []Layer{{open: open}}, Plain: true}, nil
	}}, err
}

// walk visits everything under root but sockets, which mean nothing without their listener.
func walk(ctx context.Context, root string, visit func(path string, info fs.FileInfo) error) error {
	return filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil || info.Mode()&fs.ModeSocket != 0:
			return err
		}
		return visit(path, info)
	})
}
