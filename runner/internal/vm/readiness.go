package vm

import (
	"context"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/probe"
)

// sessionPatience is how long a probe waits for the agent of a guest that has migrated.
const sessionPatience = 10 * time.Second

// observeWorkload takes readiness away in the same step that shows a new run, so that
// nobody sees that run as ready before it is probed.
func observeWorkload(o *runnerapi.Observed, s guestapi.State, probed bool) {
	if probed && !sameRun(o.Workload, s) {
		o.Unready = probe.Pending()
	}
	o.Workload = s
}

func sameRun(a, b guestapi.State) bool { return a.Running && b.Running && a.Restarts == b.Restarts }

// keepProbing keeps Observed.Unready true of each run of the workload, until ctx ends.
func (r *Runner) keepProbing(ctx context.Context, p runnerapi.Probe) {
	for ctx.Err() == nil {
		start, err := r.Observed.WaitFor(ctx, func(o runnerapi.Observed) bool {
			return o.Phase == runnerapi.Running && o.Workload.Running
		})
		if err != nil {
			return
		}
		over := func(o runnerapi.Observed) bool {
			return o.Phase != runnerapi.Running || !sameRun(o.Workload, start.Workload)
		}
		run, cancel := context.WithCancel(ctx)
		go func() {
			defer cancel()
			_, _ = r.Observed.WaitFor(run, over)
		}()
		r.probeRun(run, p, probe.Resume(start.Unready), over)
	}
}

// probeRun returns when ctx ends.
func (r *Runner) probeRun(
	ctx context.Context, p runnerapi.Probe, verdict probe.Verdict, over func(runnerapi.Observed) bool,
) {
	target := probe.Target{Address: network.GuestAddress(), Agent: r.Agent}
	first := time.Now().Add(verdict.Delay(p))
	for next := first; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(next)):
		}
		// A guest that has just arrived has no session yet, which is not the workload's fault.
		if len(p.Command) > 0 && r.Observed.Get().Migration != nil {
			waiting, cancel := context.WithTimeout(ctx, sessionPatience)
			_ = r.Agent.Connected(waiting)
			cancel()
		}
		began, wasHindered := time.Now(), r.hindered()
		failure, before := target.Check(ctx, p), verdict.Unready
		if failure == nil || !failure.Silent || !wasHindered && !r.hindered() {
			verdict = verdict.After(p, failure)
		}
		if verdict.Unready != before && ctx.Err() == nil {
			r.Observed.Update(func(o *runnerapi.Observed) {
				if !over(*o) {
					o.Unready = verdict.Unready
				}
			})
		}
		next = began.Add(verdict.Pause(p, began.Sub(first)))
	}
}

// hindered reports whether the guest is slowed or paused, to migrate or to sleep. Its silence then
// says nothing of the workload.
func (r *Runner) hindered() bool { return migrating(r.Observed.Get()) || r.visits.Get().barred }

func migrating(o runnerapi.Observed) bool {
	m := o.Migration
	return m != nil && m.Step != runnerapi.StepCompleted && m.Step != runnerapi.StepFailed
}
