package vm

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/guest"
	"github.com/bellows-vm/bellows/runner/internal/network"
)

const (
	// suspendTimeout is how long a sleep request waits for clients' requests to finish.
	suspendTimeout = 30 * time.Second
	suspendPoll    = 100 * time.Millisecond
	// busyTimeout allows for a guest with thousands of processes.
	busyTimeout = 5 * time.Second
)

// idleDetector finds the moment at which a running VM can be suspended.
type idleDetector struct {
	inst *instance
	net  guestNetwork
	// activity is nil while traffic is not being watched.
	activity   *network.Activity
	period     idlePeriod
	nextSample time.Time
	// sessions is how many had been opened at the last sample.
	sessions int
	// request is the sleep request that is waiting for clients, and requestedAt since when.
	request     string
	requestedAt time.Time
}

// reset stops watching traffic, and forgets the idle time so far.
func (w *idleDetector) reset() {
	w.activity.Close()
	w.activity, w.period, w.nextSample = nil, idlePeriod{}, time.Time{}
}

// check takes a sample if one is due, and reports whether the VM has been idle for long enough.
func (w *idleDetector) check(spec runnerapi.SleepSpec, ready bool) (idle bool, err error) {
	now := time.Now()
	if spec.AfterIdle == 0 {
		w.reset()
		return false, nil
	} else if now.Before(w.nextSample) {
		return false, nil
	}
	cpu, cpuErr := w.inst.qemu.CPUTime()
	active, err := w.active()
	w.period, idle = w.period.next(w.inst.probeCost.without(idleSample{
		at: now, cpu: cpu, size: w.inst.resizer.Current.CPU, active: active || !ready || cpuErr != nil,
	}), spec)
	if idle && w.runningStatement() != "" {
		w.period, idle = idlePeriod{}, false
	}
	w.nextSample = now.Add(min(max(spec.AfterIdle.Duration()/10, 250*time.Millisecond), 5*time.Second))
	return idle, err
}

// observe gathers the inputs of decideSuspend, and returns when to do so again.
func (w *idleDetector) observe(spec runnerapi.SleepSpec, lastRequest string) (in suspendInputs, recheck time.Time) {
	h, isNew := w.inst.health.Get(), newSleepRequest(spec, lastRequest)
	in.ready = h.unready == nil && h.workload.Running
	in.suspendRequested, in.resumeRequested = isNew && spec.Suspend, isNew && !spec.Suspend
	if in.resumeRequested {
		w.period = idlePeriod{}
	}
	if !in.suspendRequested {
		in.idle, in.err = w.check(spec, in.ready)
		return in, w.nextSample
	}
	if in.ready {
		_, clientSent, pollErr := w.poll()
		if w.request != spec.RequestToken {
			w.request, w.requestedAt, clientSent = spec.RequestToken, time.Now(), false
		}
		in.client, in.err = w.waitingClient()
		in.clientSent, in.waited, in.err = clientSent, time.Since(w.requestedAt), cmp.Or(pollErr, in.err)
	}
	return in, time.Now().Add(suspendPoll)
}

// waitingClient describes one request in flight, or returns "".
func (w *idleDetector) waitingClient() (string, error) {
	requests, err := w.net.Requests()
	if len(requests) > 0 {
		return requests[0].String(), err
	}
	return w.runningStatement(), err
}

// runningStatement asks the guest for work that the network does not show: a statement that has sent a notice,
// or some of its rows, looks finished there. If the agent cannot tell, there is assumed to be none.
func (w *idleDetector) runningStatement() string {
	ctx, cancel := context.WithTimeout(w.inst.ctx, busyTimeout)
	defer cancel()
	reply, _ := w.inst.r.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpBusy})
	if reply.Busy == "" {
		return ""
	}
	return fmt.Sprintf("Postgres is running %.64s for a client", guest.Printable(reply.Busy))
}

// active reports whether a client has sent traffic or had a session since the last call, or is waiting for a
// reply. It returns true with any error.
func (w *idleDetector) active() (bool, error) {
	sessions, before := w.inst.r.sessions.Get(), w.sessions
	w.sessions = sessions.total
	traffic, _, err := w.poll()
	if err != nil || traffic || sessions.open > 0 || sessions.total != before {
		return true, err
	}
	requests, err := w.net.Requests()
	return err != nil || len(requests) > 0, err
}

// poll is network.Activity's Poll. The first call starts watching, and cannot rule traffic out.
func (w *idleDetector) poll() (traffic, clientSent bool, err error) {
	if w.activity == nil {
		w.activity, err = w.net.WatchActivity()
		return true, false, err
	}
	traffic, clientSent = w.activity.Poll()
	return traffic, clientSent, nil
}

type idleSample struct {
	at time.Time
	// cpu is the total that the VM has used, outside the total time that it has spent probing.
	cpu, probing time.Duration
	// size is how much it may use. A small VM that uses nearly all of that is busy, whatever IdleCPU says.
	size units.MilliCPU
	// active is whether it had traffic or a session since the last sample.
	active bool
}

// idlePeriod is the time for which the VM has been idle. Its zero value has not begun.
type idlePeriod struct{ first, last idleSample }

// next adds a sample, and reports whether to suspend the VM. CPU use is averaged over the period, so that short
// bursts do not keep the VM running for ever. But it is not suspended during a burst.
func (p idlePeriod) next(now idleSample, spec runnerapi.SleepSpec) (next idlePeriod, suspend bool) {
	allowed := func(d time.Duration) time.Duration {
		return time.Duration(float64(d) * float64(min(spec.IdleCPU, now.size*4/5)) / float64(units.CPU))
	}
	lasted, needed := now.at.Sub(p.first.at), spec.AfterIdle.Duration()
	probing := now.probing - p.first.probing
	if p.first.at.IsZero() || now.active || now.cpu-p.first.cpu > allowed(max(lasted, needed)-probing) {
		return idlePeriod{now, now}, false
	}
	calm := now.cpu-p.last.cpu <= allowed(now.at.Sub(p.last.at)-(now.probing-p.last.probing))
	// The load is known only from the time between probes.
	return idlePeriod{p.first, now}, lasted >= needed && calm && probing <= lasted*9/10
}
