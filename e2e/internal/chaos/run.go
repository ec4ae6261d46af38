package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

// waitTimeout bounds every wait. It is far longer than any of Bellows's own timeouts.
const waitTimeout = 5 * time.Minute

type run struct {
	Environment
	t        *testing.T
	ctx      context.Context
	client   *commitClient
	baseline map[string]resourceCounts
	// last is the guest as it was after the last step, and before has the processes of that time.
	last   guest
	before []int
	// missed is set by a fault that found no target.
	missed    bool
	counts    map[string]int
	snapshots snapshotLog
	// monitoring keeps the monitor from seeing the QEMU of a branch.
	monitoring sync.Mutex
}

// Run injects as many faults as the flags say, runs the migrations, and removes the VM.
func Run(t *testing.T, w Environment) {
	ctx, cancel := context.WithCancel(t.Context())
	r := &run{
		Environment: w, t: t, ctx: ctx, client: &commitClient{dial: w.Dial},
		baseline: map[string]resourceCounts{}, counts: map[string]int{},
	}
	var seen observations
	var watchers sync.WaitGroup
	watchers.Go(func() { r.client.run(ctx) })
	watchers.Go(func() { seen = r.monitor(ctx) })
	defer watchers.Wait()
	defer cancel()
	defer r.report()

	points := vmtest.Must(w.points())(t)
	faults := vmtest.Must(w.faults(points))(t)
	r.check(true)
	for i, s := range plan(*seed, *faultCount, faults, points)[*skip:] {
		began := time.Now()
		t.Logf("fault %d of seed %d: %s", *skip+i+1, *seed, s)
		outcome := r.perform(s)
		outcome += ", " + r.check(s.operation == restore || s.fault.disruptive != nil && s.fault.disruptive(s.injectionPoint))
		if s.operation == restore {
			r.checkIntegrity(VM)
			r.counts["restores checked"]++
		}
		r.checkSnapshots()
		t.Logf("  %s (%s)", outcome, time.Since(began).Round(time.Second))
		if r.missed {
			r.counts["faults that came too late to have a target"]++
		} else {
			r.counts["faults"]++
			r.counts["fault: "+s.fault.Name]++
			r.counts["outcome: "+outcome]++
		}
	}
	for range *migrations {
		if _, err := r.bellows(ctx, "migrate", VM); err != nil {
			t.Fatal(err)
		}
		r.counts["migrations back to back"]++
	}
	r.check(false)

	cancel()
	watchers.Wait()
	if !seen.sawGuest || !seen.sawWriter {
		t.Errorf("the monitor saw no running guest or no writer: %+v", seen)
	}
	r.ctx = t.Context()
	w.Remove()
	r.await("nothing to be left", func() error {
		for dir := range seen.cgroups {
			if _, err := os.Stat(dir); err == nil {
				return fmt.Errorf("there is the cgroup %s", dir)
			}
		}
		return cmp.Or(gone(append(r.processes(runnerName), r.processes(qemuName)...)), w.Leftovers(r.ctx))
	})
}

func (r *run) report() {
	acknowledged, _, _ := r.client.state()
	r.counts["commits acknowledged"] = len(acknowledged)
	for _, name := range slices.Sorted(maps.Keys(r.counts)) {
		r.t.Logf("%6d %s", r.counts[name], name)
	}
}

// perform returns when the operation has ended and the fault is over.
func (r *run) perform(s step) (outcome string) {
	ctx, kill := context.WithCancel(r.ctx)
	defer kill()
	r.missed, r.before = false, r.Processes()
	held, release := r.arm(cmp.Or(s.failpoint, "none"))
	injection := &Injection{r, s, kill, release}
	var failure error
	ended, end := context.WithCancel(r.ctx)
	go func() {
		defer end()
		failure = r.operate(ctx, s)
	}()
	defer func() { injection.release(); kill(); <-ended.Done() }()

	if s.failpoint == "" {
		pause(ended, s.delay)
	} else {
		r.await("the failpoint", func() error {
			err := held()
			if err != nil && ended.Err() != nil {
				r.t.Fatalf("the operation ended before the fault, with %v", failure)
			}
			return err
		})
	}
	undo := s.fault.Inject(injection)
	injection.release()
	if undo != nil {
		pause(r.ctx, s.duration)
		undo()
	}
	<-ended.Done()
	if failure != nil {
		r.t.Logf("  %.400v", failure)
		return "the command failed"
	}
	return "the command succeeded"
}

// arm has the next runner that reaches a failpoint wait there until release. held returns nil once one does.
func (r *run) arm(failpoint string) (held func() error, release func()) {
	armed := filepath.Join(r.Failpoints, failpoint)
	vmtest.Must(0, os.WriteFile(armed, nil, 0o600))(r.t)
	held = func() error { _, err := os.Stat(armed + ".held"); return err }
	return held, func() { _, _ = os.Remove(armed), os.Remove(armed+".held") }
}

func (r *run) operate(ctx context.Context, s step) error {
	switch s.operation {
	case resize:
		return r.mustEnd(ctx, "scale", VM, "--cpus", s.cpus.String(), "--memory", s.memory.String())
	case migrate:
		return r.mustEnd(ctx, "migrate", VM)
	case snapshot:
		_, err := r.takeSnapshot(ctx, s.disksOnly)
		return err
	case restore:
		return r.snapshotAndRestore(ctx, s.disksOnly)
	}
	defer r.client.pause()()
	err := r.mustEnd(ctx, "suspend", VM)
	if err == nil && s.operation == migrateSuspended {
		err = r.mustEnd(ctx, "migrate", VM)
	}
	return cmp.Or(err, r.mustEnd(ctx, "resume", VM))
}

var errHangs = errors.New("it did not end")

// mustEnd runs a command that may fail, if it says why.
func (r *run) mustEnd(ctx context.Context, args ...string) error {
	_, err := r.bellows(ctx, args...)
	if errors.Is(err, errHangs) || err != nil && ctx.Err() == nil && strings.HasSuffix(err.Error(), ": ") {
		r.t.Errorf("a command must end, in success or with a reason: %v", err)
	}
	return err
}

// bellows kills the command when ctx ends.
func (r *run) bellows(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, waitTimeout, errHangs)
	defer cancel()
	cmd := r.Bellows(ctx, args...)
	cmd.Cancel = func() error { return cmd.Process.Kill() }
	out, err := host.Output(cmd)
	if err != nil {
		err = errors.Join(context.Cause(ctx), err)
	}
	return out, err
}

// await retries check until it returns nil, and fails the test with its last error on a timeout.
func (r *run) await(what string, check func() error) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, waitTimeout)
	defer cancel()
	logged := time.Now()
	for interval := 10 * time.Millisecond; ; interval = min(interval*3/2, time.Second) {
		err := check()
		if err == nil {
			return
		}
		if r.t.Failed() || !pause(ctx, interval) {
			r.t.Fatalf("timed out waiting for %s: %v", what, err)
		}
		if time.Since(logged) > 15*time.Second {
			r.t.Logf("  waiting for %s: %.400v", what, err)
			logged = time.Now()
		}
	}
}
