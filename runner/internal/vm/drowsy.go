package vm

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/guest"
	"github.com/bellows-vm/bellows/runner/internal/idle"
	"github.com/bellows-vm/bellows/runner/internal/network"
)

// wakePatience keeps a command from being run long after whoever asked for it has given up.
const wakePatience = time.Minute

// busyTimeout allows for a guest with thousands of processes.
const busyTimeout = 5 * time.Second

// visits are the exec, SSH and console sessions, which wake a VM and keep it awake.
type visits struct {
	open, begun int
	// barred is set from when the VM begins to fall asleep until it runs again.
	barred bool
}

// Visit returns once the VM is awake. It stays awake, unless it is suspended, until ctx ends.
func (r *Runner) Visit(ctx context.Context) error {
	r.visits.Update(func(v *visits) { v.open, v.begun = v.open+1, v.begun+1 })
	context.AfterFunc(ctx, func() { r.visits.Update(func(v *visits) { v.open-- }) })
	ctx, cancel := context.WithTimeoutCause(ctx, wakePatience,
		fmt.Errorf("the VM sleeps, and did not wake within %s: its status says what it waits for", wakePatience))
	defer cancel()
	_, err := r.visits.WaitFor(ctx, func(v visits) bool { return !v.barred })
	return err
}

// idleWatch finds the moment for a running VM to sleep.
type idleWatch struct {
	*Runner
	activity *network.Activity
	stretch  idle.Stretch
	next     time.Time
	begun    int
	// suspension is the request to sleep that waits for clients to be answered, and suspensionSince since when.
	suspension      string
	suspensionSince time.Time
}

// due reports whether the VM should sleep now and, if not, returns what says when to ask again.
// A workload that is not ready does not sleep, since no Service would send what wakes it.
func (w *idleWatch) due(wish runnerapi.SleepSpec) (bool, <-chan time.Time) {
	o := w.Observed.Get()
	ready, requested := o.Unready == nil && o.Workload.Running, wish.Request != "" && wish.Request != o.Sleep.Request
	switch {
	case requested && wish.Suspend:
		return ready && w.maySuspend(wish.Request), time.After(idle.SuspendInterval)
	case requested:
		w.stretch = idle.Stretch{}
		w.reportSleep(func(s *runnerapi.Sleep) { s.Request = wish.Request })
	}
	if wish.AfterIdle == 0 {
		w.activity.Close()
		w.activity, w.stretch = nil, idle.Stretch{}
		return false, nil
	}
	sleep := false
	if now := time.Now(); !now.Before(w.next) {
		cpu, err := w.qemu.CPUTime()
		w.stretch, sleep = w.stretch.Next(idle.Sample{
			At: now, CPU: cpu, Size: o.Resources.CPU, Wanted: w.wanted() || !ready || err != nil,
		}, wish)
		if sleep && w.busy() != "" {
			w.stretch, sleep = idle.Stretch{}, false
		}
		w.next = now.Add(idle.Interval(wish))
	}
	return sleep, time.After(time.Until(w.next))
}

// maySuspend reports whether a request to sleep can be acted on now. It refuses one that has waited too long.
func (w *idleWatch) maySuspend(request string) bool {
	_, called, err := w.seen()
	if w.suspension != request {
		w.suspension, w.suspensionSince, called = request, time.Now(), false
	}
	inFlight, unknown := w.inFlight()
	err = cmp.Or(err, unknown)
	if err == nil {
		step := idle.Suspend(len(inFlight), called, time.Since(w.suspensionSince))
		if step != idle.Refuse {
			return step == idle.Sleep
		}
		err = fmt.Errorf("after %s, %s: end that connection, or suspend the VM later", idle.SuspendPatience, inFlight[0])
	}
	w.cannotSleep(err)
	w.reportSleep(func(s *runnerapi.Sleep) { s.Request = request })
	return false
}

// inFlight describes the requests in flight.
func (r *Runner) inFlight() (described []string, err error) {
	requests, err := r.net.Requests()
	for _, request := range requests {
		described = append(described, request.String())
	}
	if len(described) == 0 {
		if busy := r.busy(); busy != "" {
			described = append(described, busy)
		}
	}
	return described, err
}

// busy asks the guest for work that the network does not show: a statement that has sent a notice, or
// some of its rows, looks answered there. An agent that cannot say counts as knowing of none.
func (r *Runner) busy() string {
	ctx, cancel := context.WithTimeout(r.life, busyTimeout)
	defer cancel()
	reply, _ := r.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpBusy})
	if reply.Busy == "" {
		return ""
	}
	return fmt.Sprintf("Postgres is running %.64s for a client", guest.Printable(reply.Busy))
}

// wanted reports whether a client has had dealings with the VM since the last call, or waits for it.
func (w *idleWatch) wanted() bool {
	v, begun := w.visits.Get(), w.begun
	w.begun = v.begun
	active, _, err := w.seen()
	if err == nil && (active || v.open > 0 || v.begun != begun) {
		return true
	}
	inFlight, unknown := w.net.Requests()
	err = cmp.Or(err, unknown)
	if err != nil {
		w.cannotSleep(err)
	}
	return err != nil || len(inFlight) > 0
}

// seen is network.Activity's Seen. The first call starts to look, and cannot rule activity out.
func (w *idleWatch) seen() (active, called bool, err error) {
	if w.activity == nil {
		w.activity, err = w.net.Watch()
		return true, false, err
	}
	active, called = w.activity.Seen()
	return active, called, nil
}

func (r *Runner) reportSleep(change func(*runnerapi.Sleep)) {
	r.Observed.Update(func(o *runnerapi.Observed) {
		o.Sleep = new(*o.Sleep)
		change(o.Sleep)
	})
}

func (r *Runner) cannotSleep(err error) {
	r.reportSleepFailure(runnerapi.ReasonNotSaved, "the VM cannot sleep, and runs on: "+err.Error())
}

func (r *Runner) reportSleepFailure(reason, message string) {
	failure := runnerapi.Problem{Reason: reason, Message: clip(message)}
	if was := r.Observed.Get().Sleep.Failure; was == nil || *was != failure {
		r.log.Warn(failure.Message)
		r.reportSleep(func(s *runnerapi.Sleep) { s.Failure = &failure })
	}
}
