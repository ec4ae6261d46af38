// Package ext4 writes a root file system into an ext4 image without privileges.
//
// mke2fs copies names and contents from a staging directory. debugfs then sets the metadata that an ordinary user
// cannot set on the host, addressing files by inode number so that it has no names to parse. e2fsck verifies the
// result. The same tree always gives the same bytes.
package ext4

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/bellows-vm/bellows/internal/subprocess"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/vm-builder/internal/rootfs"
)

// File is the name of the raw image in a working directory.
const File = "disk.raw"

const (
	stagingDir  = "staging"
	profileFile = "mke2fs.conf"
	// fixedUUID serves as the file system's identity and hash seed, which are random otherwise.
	fixedUUID = "be110e5f-0000-4000-8000-000000000001"
)

// profile replaces the host's mke2fs.conf, which differs between distributions and may turn on features that a guest
// kernel lacks.
const profile = `[defaults]
	base_features = sparse_super,large_file,filetype,resize_inode,dir_index,ext_attr
	default_mntopts = acl,user_xattr
	enable_periodic_fsck = 0
[fs_types]
	ext4 = {
		features = has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize
	}
`

// environment fixes the clock of e2fsprogs at the start of 2000, for reproducible images.
var environment = []string{"E2FSPROGS_FAKE_TIME=946684800", "SOURCE_DATE_EPOCH=946684800",
	"MKE2FS_CONFIG=" + profileFile}

// Make writes File in dir. It consumes the contents of root, which must be on the same file
// system as dir.
func Make(ctx context.Context, dir string, root *rootfs.Node, g Geometry) error {
	staging := filepath.Join(dir, stagingDir)
	if err := stage(ctx, staging, root); err != nil {
		return err
	}
	fill := format
	if hasPathOfLength(root, overflowLength) {
		fill = formatAroundOverflow
	}
	if err := fill(ctx, dir, g); err != nil {
		return err
	}
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	files, err := locate(ctx, dir, root)
	if err != nil {
		return err
	}
	if err := setMetadata(ctx, dir, files); err != nil {
		return err
	}
	return check(ctx, dir)
}

func format(ctx context.Context, dir string, g Geometry) error {
	err := errors.Join(
		os.WriteFile(filepath.Join(dir, profileFile), []byte(profile), 0o600),
		os.WriteFile(filepath.Join(dir, File), nil, 0o600),
		os.Truncate(filepath.Join(dir, File), int64(g.Size)))
	if err != nil {
		return err
	}
	number := func(b units.Bytes) string { return strconv.FormatInt(int64(b), 10) }
	_, err = subprocess.Mke2fs.Run(ctx, subprocess.Call{Dir: dir, Env: environment, Args: []string{
		"-q", "-F", "-t", "ext4", "-T", "default", "-m", "0", "-U", fixedUUID,
		"-b", number(blockSize), "-I", number(inodeSize), "-N", strconv.FormatInt(g.inodes, 10),
		"-J", "size=" + number(g.journal/units.MiB),
		// The new file reads as zeros, so the journal needs no clearing. The inode tables
		// must be marked as cleared, or every VM would write them into its overlay.
		"-E", "lazy_itable_init=0,lazy_journal_init=1,no_copy_xattrs,hash_seed=" + fixedUUID +
			",resize=" + number(growthLimit/blockSize),
		"-d", stagingDir, File,
	}})
	return err
}

func check(ctx context.Context, dir string) error {
	var report bytes.Buffer
	_, err := subprocess.E2fsck.Run(ctx,
		subprocess.Call{Dir: dir, Env: environment, Args: []string{"-f", "-n", File}, Stdout: &report})
	if err != nil {
		return fmt.Errorf("the new file system failed e2fsck: %w: %s", err, subprocess.Summary(report.String()))
	}
	return nil
}

// mke2fs 1.47.0 keeps the current path in a buffer that it doubles one byte too late, which corrupts its heap at a path
// of exactly overflowLength. The buffer never shrinks, so copying a longer path first avoids the bug.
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

// formatAroundOverflow is like format, for a tree with such a path.
func formatAroundOverflow(ctx context.Context, dir string, g Geometry) error {
	if err := os.MkdirAll(filepath.Join(dir, stagingDir, longerPath), 0o700); err != nil {
		return err
	}
	if err := format(ctx, dir, g); err != nil {
		return err
	}
	return runScript(ctx, dir, nil, func(s *script) error {
		for d := longerPath; d != "/"; d = path.Dir(d) {
			s.add("rmdir %s", d)
		}
		return nil
	}, "-w")
}
