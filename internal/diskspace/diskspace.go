// Package diskspace measures what files occupy, and what a file system has left.
package diskspace

import (
	"io/fs"
	"os"
	"syscall"

	"github.com/bellows-vm/bellows/proto/units"
)

// Free returns the space that an unprivileged user can still use in a path's file system, and its whole size.
func Free(path string) (free, total units.Bytes, err error) {
	var stat syscall.Statfs_t
	err = syscall.Statfs(path, &stat)
	return units.Bytes(stat.Bavail) * units.Bytes(stat.Bsize), units.Bytes(stat.Blocks) * units.Bytes(stat.Bsize), err
}

// Allocated returns the space that a file occupies, which for a sparse one is less than its size.
func Allocated(info fs.FileInfo) units.Bytes {
	return units.Bytes(info.Sys().(*syscall.Stat_t).Blocks) * 512
}

// AllocatedAt is Allocated for a path. It returns zero if there is no such file.
func AllocatedAt(path string) units.Bytes {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return Allocated(info)
}
