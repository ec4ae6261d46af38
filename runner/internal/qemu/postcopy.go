package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/units"
)

const userfaultfdDevice = "/dev/userfaultfd"

// ShareUserfaultfd lets QEMU, a container's only other user, open the container's own node
// of the device with which a target catches the guest's use of missing pages.
func ShareUserfaultfd() error {
	var node, dir unix.Stat_t
	if err := errors.Join(unix.Lstat(userfaultfdDevice, &node), unix.Stat(filepath.Dir(userfaultfdDevice), &dir)); err != nil {
		return fmt.Errorf("%s, which Linux has from 6.1: %w", userfaultfdDevice, err)
	}
	// A runtime that cannot make device nodes mounts the host's in their place.
	if node.Dev != dir.Dev || node.Mode&unix.S_IFMT != unix.S_IFCHR {
		return fmt.Errorf("%s is not the container's own", userfaultfdDevice)
	}
	return os.Chmod(userfaultfdDevice, 0o606)
}

// StartPostCopy makes a source pause soon, at MigrationPreSwitchover, whatever memory is
// left. After ContinueMigration it can then never run the guest again.
func (p *Process) StartPostCopy(ctx context.Context) error {
	return p.monitor.Call(ctx, "migrate-start-postcopy", nil, nil)
}

// DirtyRate takes a second to estimate how many bytes of memory the guest changes in one. It
// compares a sample of pages, so it leaves alone the tracking that a migration depends on.
func (p *Process) DirtyRate(ctx context.Context) (units.Bytes, error) {
	var result struct {
		Status string      `json:"status"`
		MiB    units.Bytes `json:"dirty-rate"`
	}
	query := func() error { return p.monitor.Call(ctx, "query-dirty-rate", nil, &result) }
	// A migration that was cancelled may have left its sample running.
	err := query()
	if err == nil && result.Status != "measuring" {
		err = p.monitor.Call(ctx, "calc-dirty-rate", struct {
			Seconds int `json:"calc-time"`
		}{1}, nil)
	}
	if err == nil {
		err = p.Await(ctx, 100*time.Millisecond, func() (bool, error) {
			err := query()
			return result.Status == "measured", err
		})
	}
	return result.MiB * units.MiB, err
}
