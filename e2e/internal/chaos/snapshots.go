package chaos

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

// branch is the VM in which a snapshot is checked.
const branch = "copy"

// snapshotLog has the snapshots that were asked for and have not been checked.
type snapshotLog struct {
	mu        sync.Mutex
	asked     int
	unchecked []askedSnapshot
}

type askedSnapshot struct {
	name string
	// acknowledged has the commits from before the command began.
	acknowledged         []int64
	disksOnly, succeeded bool
}

func (r *run) takeSnapshot(ctx context.Context, disksOnly bool) (name string, err error) {
	log := &r.snapshots
	log.mu.Lock()
	log.asked++
	s := askedSnapshot{name: fmt.Sprint("snapshot-", log.asked), disksOnly: disksOnly}
	log.mu.Unlock()
	s.acknowledged, _, _ = r.client.state()
	err = r.mustEnd(ctx, "snapshot", "create", VM, s.name, fmt.Sprint("--disks-only=", disksOnly))
	s.succeeded = err == nil
	log.mu.Lock()
	defer log.mu.Unlock()
	log.unchecked = append(log.unchecked, s)
	return s.name, err
}

// snapshotAndRestore has the client wait meanwhile, so the VM must have every commit whether it is rolled back or not.
func (r *run) snapshotAndRestore(ctx context.Context, disksOnly bool) error {
	defer r.client.pause()()
	name, err := r.takeSnapshot(ctx, disksOnly)
	if err != nil {
		return err
	}
	return r.mustEnd(ctx, "snapshot", "restore", VM, name)
}

// checkSnapshots checks and removes every snapshot that exists, even if its command failed. No operation may be
// under way.
func (r *run) checkSnapshots() {
	for _, s := range r.snapshots.unchecked {
		if slices.Contains(strings.Fields(r.do("snapshot", "ls", "-o", "name")), s.name) {
			r.checkSnapshot(s)
			r.do("snapshot", "rm", s.name)
		} else if s.succeeded {
			r.t.Fatalf("%s does not exist, though its command succeeded", s.name)
		}
	}
	r.snapshots.unchecked = nil
}

func (r *run) checkSnapshot(s askedSnapshot) {
	r.monitoring.Lock()
	defer r.monitoring.Unlock()
	r.do("branch", s.name, branch)
	var rows string
	r.await("Postgres in a branch of "+s.name, func() (err error) {
		rows, err = r.bellows(r.ctx, "exec", branch, "--", "psql", "-Atc", "select id from ledger")
		if err != nil && !s.disksOnly {
			r.t.Fatalf("Postgres does not run in a branch of %s: %v", s.name, err)
		}
		return err
	})
	var stored []int64
	for id := range strings.FieldsSeq(rows) {
		stored = append(stored, vmtest.Must(strconv.ParseInt(id, 10, 64))(r.t))
	}
	if err := findAll(s.acknowledged, stored); err != nil {
		r.t.Fatalf("in %s, %v", s.name, err)
	}
	r.checkIntegrity(branch)
	r.do("rm", "--force", "--volumes", branch)
	if s.disksOnly {
		r.counts["snapshots of disks checked"]++
	} else {
		r.counts["snapshots with memory checked"]++
	}
}

func (r *run) checkIntegrity(vm string) {
	r.do("exec", vm, "--", "sh", "-c", "pg_amcheck --install-missing --heapallindexed postgres >&2")
}

// do runs a command that must succeed.
func (r *run) do(args ...string) string {
	r.t.Helper()
	return vmtest.Must(r.bellows(r.ctx, args...))(r.t)
}
