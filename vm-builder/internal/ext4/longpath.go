package ext4

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/bellows-vm/bellows/vm-builder/internal/rootfs"
)

// mke2fs 1.47.0 keeps the present path in a buffer that it doubles one byte too late, which
// corrupts its heap at a path of exactly overflowLength. The buffer never shrinks, so it is
// enough that a longer path is copied first.
const overflowLength = 2040

// longerPath sorts before any other name.
var longerPath = "/\x01" + strings.Repeat("/"+strings.Repeat("x", 250), 9)

func hasPathOfLength(dir *rootfs.Node, length int) bool {
	for name, node := range dir.Children() {
		rest := length - len("/") - len(name)
		if rest == 0 || rest > 0 && hasPathOfLength(node, rest) {
			return true
		}
	}
	return false
}

// formatAroundOverflow is format for a tree with such a path.
func formatAroundOverflow(ctx context.Context, dir string, g Geometry) error {
	err := os.MkdirAll(filepath.Join(dir, stagingDir, longerPath), 0o700)
	if err != nil {
		return err
	}
	err = format(ctx, dir, g)
	if err != nil {
		return err
	}
	return runScript(ctx, dir, nil, func(s *script) error {
		for folder := longerPath; folder != "/"; folder = path.Dir(folder) {
			s.add("rmdir %s", folder)
		}
		return nil
	}, "-w")
}
