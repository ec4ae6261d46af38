package vm

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/probe"
)

// sessionTimeout is how long a probe waits for the agent of a guest that has migrated.
const sessionTimeout = 10 * time.Second

// health is what an instance knows about its workload.
type health struct {
	workload guestapi.State
	// unready is why the workload does not pass its readiness probe.
	unready *runnerapi.Problem
	mode    mode
	// migrated is whether this runner has taken part in a migration.
	migrated bool
}

// setWorkload clears readiness in the same step that shows a restart, so that nobody sees the new process as
// ready before it has been probed.
func (h *health) setWorkload(s guestapi.State, probed bool) {
	if probed && !sameRun(h.workload, s) {
		h.unready = probe.Pending()
	}
	h.workload = s
}

func sameRun(a, b guestapi.State) bool { return a.Running && b.Running && a.Restarts == b.Restarts }

// updateHealth changes the health and reports it, unless the instance has ended.
func (i *instance) updateHealth(change func(*health)) {
	i.health.Update(func(h *health) {
		change(h)
		i.r.Observed.Update(func(o *runnerapi.Observed) {
			if i.ctx.Err() == nil {
				o.Workload, o.Unready = h.workload, h.unready
			}
		})
	})
}

// followWorkload limits a guest that never stops changing its state to one report a second, as each becomes
// a write to the API server.
func (i *instance) followWorkload() {
	limiter := rate.NewLimiter(1, 20)
	for s := range i.r.Agent.State().Follow(i.ctx) {
		i.updateHealth(func(h *health) { h.setWorkload(s, probe.Of(i.r.machine, s) != nil) })
		if limiter.Wait(i.ctx) != nil {
			return
		}
	}
}

// probeReadiness probes each run of the workload.
func (i *instance) probeReadiness() {
	for i.ctx.Err() == nil {
		start, err := i.health.WaitFor(i.ctx, func(h health) bool { return h.mode.serves() && h.workload.Running })
		p := probe.Of(i.r.machine, start.workload)
		if err != nil || p == nil {
			return
		}
		over := func(h health) bool { return !h.mode.serves() || !sameRun(h.workload, start.workload) }
		ctx, cancel := context.WithCancel(i.ctx)
		i.health.AfterFunc(ctx, over, cancel)
		i.probeRun(ctx, *p, probe.Resume(start.unready), over)
	}
}

// probeRun returns when ctx ends.
func (i *instance) probeRun(ctx context.Context, p runnerapi.Probe, status probe.Status, over func(health) bool) {
	target := probe.Target{Address: guestcmd.GuestAddress.Addr(), Agent: i.r.Agent}
	first := time.Now().Add(status.Delay(p))
	for next := first; backoff.Sleep(ctx, time.Until(next)); {
		// A guest that has just migrated has no session yet, which is not the workload's fault.
		if len(p.Command) > 0 && i.health.Get().migrated {
			connecting, cancel := context.WithTimeout(ctx, sessionTimeout)
			_ = i.r.Agent.Connected(connecting)
			cancel()
		}
		began, modeBefore := time.Now(), i.health.Get().mode
		measured := func() {}
		if len(p.Command) > 0 {
			measured = i.measureProbe()
		}
		failure, before := target.Check(ctx, p), status.Unready
		measured()
		slowed := modeBefore == modeTransferring || i.health.Get().mode == modeTransferring
		if failure == nil || (!failure.TimedOut || !slowed) && !status.Starting(p, began.Sub(first)) {
			status = status.After(p, failure)
		}
		if status.Unready != before && ctx.Err() == nil {
			i.updateHealth(func(h *health) {
				if !over(*h) {
					h.unready = status.Unready
				}
			})
		}
		next = began.Add(status.Interval(p, began.Sub(first)))
	}
}
