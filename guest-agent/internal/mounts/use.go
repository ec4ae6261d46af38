package mounts

import (
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Use measures the root's file system, and each other that has a limit.
func (s *Set) Use() (all []guestapi.DiskUse) {
	measure := func(name, path string) {
		var fs unix.Statfs_t
		if unix.Statfs(path, &fs) == nil {
			all = append(all, guestapi.DiskUse{
				Mount: name, Used: units.Bytes(int64(fs.Blocks-fs.Bfree) * fs.Bsize),
				Available:  units.Bytes(int64(fs.Bavail) * fs.Bsize),
				UsedInodes: int64(fs.Files - fs.Ffree), FreeInodes: int64(fs.Ffree),
			})
		}
	}
	measure("", "/")
	for _, m := range s.mounts {
		if m.Kind != guestapi.MountFiles {
			measure(m.Name, m.Path)
		}
	}
	return all
}
