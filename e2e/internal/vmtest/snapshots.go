package vmtest

import (
	"path/filepath"
	"strings"
)

// WantSnapshots checks the names of the host's snapshots, oldest first. It waits until no part of any other is left.
func (h *Host) WantSnapshots(names ...string) {
	h.T.Helper()
	h.Await("unfinished snapshots to be removed", func() bool {
		h.Do("snapshot", "ls") // This removes what a killed process has left.
		return len(Must(filepath.Glob(filepath.Join(h.Home, "snapshots", ".*")))(h.T)) == 0
	})
	Equal(h.T, "the snapshots", h.Do("snapshot", "ls", "-o", "name"), strings.Join(names, "\n"))
}
