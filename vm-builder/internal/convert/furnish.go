package convert

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"path"

	"github.com/bellows-vm/bellows/proto/vmimage"
	"github.com/bellows-vm/bellows/vm-builder/internal/rootfs"
)

// standardFolders are what the guest mounts on or writes in. An image built from scratch
// has none of them.
var standardFolders = []struct {
	name string
	mode int64
}{{"/dev", 0o755}, {"/etc", 0o755}, {"/proc", 0o555}, {"/run", 0o755}, {"/sys", 0o555}, {"/tmp", 0o1777}}

// furnish adds what makes a container's root into a VM image.
func furnish(tree *rootfs.Tree, config vmimage.Config) error {
	for _, folder := range standardFolders {
		switch node, _ := tree.Lookup(folder.name); {
		case node == nil:
			if err := tree.Add(&tar.Header{Typeflag: tar.TypeDir, Name: folder.name, Mode: folder.mode}, nil); err != nil {
				return err
			}
		case node.Kind != rootfs.Directory && node.Kind != rootfs.Symlink:
			return fmt.Errorf("%s is a file in the image, and a VM needs a directory there", folder.name)
		}
	}

	data, err := json.Marshal(config)
	if err != nil {
		return err
	}
	if len(data) > vmimage.MaxConfigSize {
		return fmt.Errorf("the command and environment take %d bytes, and the limit is %d", len(data), vmimage.MaxConfigSize)
	}
	// Listing the directory replaces a symlink of that name, which would redirect the file.
	if err := tree.Add(&tar.Header{Typeflag: tar.TypeDir, Name: path.Dir(vmimage.ConfigPath), Mode: 0o755},
		nil); err != nil {
		return err
	}
	return tree.Add(&tar.Header{Typeflag: tar.TypeReg, Name: vmimage.ConfigPath, Mode: 0o644}, bytes.NewReader(data))
}
