package vm

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/saved"
)

// slumber is one sleep.
type slumber struct {
	vm      migrate.Offer
	doorman *network.Doorman
	// key is nil for memory that an earlier release has left in this directory, unencrypted.
	key *saved.Key
	// visits is how many had begun before it.
	visits int
	// waking is why the VM wants to wake, which it never takes back, and wakingSince since when.
	waking      string
	wakingSince time.Time
	// disks, unless nil, are as the VM left them, and must still be so.
	disks []saved.Stamp
	// patience is the time from one failure to wake to the next attempt, at retryAt.
	patience time.Duration
	retryAt  time.Time
}

// sleeping has no QEMU.
func (r *Runner) sleeping(s *slumber) state {
	return func(ctx context.Context) state {
		if err := s.doorman.StandIn(); err != nil {
			s.waking = "nothing could wake it: " + err.Error()
		}
		r.Observed.Update(func(o *runnerapi.Observed) {
			a := s.vm.Asleep
			s.observe(o)
			o.Sleep = &runnerapi.Sleep{
				Request: s.vm.SleepRequest, Number: o.Sleep.Number + 1, Since: a.Since, WakeSize: a.WakeSize,
				MinWakeSize: r.leastSize(s), SnapshotSize: a.Memory.Size, WakeReason: s.waking,
			}
			o.Sleep.Reserved = r.desired.Get().Sleep.WakeAnywayAfter != 0
		})
		defer time.AfterFunc(time.Second, debug.FreeOSMemory).Stop()
		return r.slumbering(ctx, s)
	}
}

// observe shows the VM as having no QEMU.
func (s *slumber) observe(o *runnerapi.Observed) {
	// It was ready when it began to fall asleep, and must stay so for a Service to wake it.
	o.Phase, o.Runtime, o.Workload, o.Unready = runnerapi.Sleeping, new(s.vm.Runtime), s.vm.Workload, nil
	o.Resources = runnerapi.Resources{Requested: s.vm.Asleep.WakeSize, Revision: s.vm.Resources.Revision}
}

// slumbering waits for what ends a sleep here.
func (r *Runner) slumbering(ctx context.Context, s *slumber) state {
	retry := time.After(time.Until(s.retryAt))
	for {
		d, desireChanged := r.desired.Subscribe()
		bell, rang := s.doorman.Bell.Subscribe()
		v, visited := r.visits.Subscribe()
		r.heed(s, d, bell, v)
		impatient := s.outOfPatience(d)
		switch {
		case r.mayWake(s, d) && !time.Now().Before(s.retryAt):
			return r.waking(s)
		case d.Stop:
			s.doorman.Close()
			return r.ended(runnerapi.Result{
				Reason: runnerapi.ReasonStopped, Message: "the VM was asleep, with its disks written out, and was powered off",
			})
		case r.asked(d):
			if next := r.sendAsleep(ctx, s, *d.Outgoing); next != nil {
				return next
			}
			continue
		}
		select {
		case <-desireChanged:
		case <-rang:
		case <-visited:
		case <-retry:
		case <-impatient:
		}
	}
}

// heed notes, and reports, what has been asked of a sleeping VM.
func (r *Runner) heed(s *slumber, d desire, bell string, v visits) {
	requested := d.Sleep.Request != "" && d.Sleep.Request != s.vm.SleepRequest
	s.waking = cmp.Or(s.waking, bell)
	switch {
	case s.waking != "":
	case v.begun != s.visits:
		s.waking = "someone wants a session in the guest"
	case requested && !d.Sleep.Suspend:
		s.waking = "it was asked to resume"
	case d.Stop && !d.Sleep.Gated:
		s.waking = "it is to be shut down"
	case requested:
		s.vm.SleepRequest = d.Sleep.Request
	}
	if s.waking != "" && s.wakingSince.IsZero() {
		s.wakingSince = time.Now()
	}
	reserved := d.Sleep.WakeAnywayAfter != 0
	if was := r.Observed.Get().Sleep; was.WakeReason != s.waking || was.Request != s.vm.SleepRequest ||
		was.Reserved != reserved {
		r.reportSleep(func(o *runnerapi.Sleep) {
			o.WakeReason, o.Request, o.Reserved = s.waking, s.vm.SleepRequest, reserved
		})
	}
}

// finding takes over a VM that an earlier runner has left asleep in this directory.
func (r *Runner) finding(ctx context.Context) state {
	record, err := r.store().Read()
	if saved.IsDamage(err) {
		return r.bootingInstead(err)
	} else if err != nil {
		return r.ended(startFailure(fmt.Errorf("the VM keeps its saved state, which cannot be read: %w", err)))
	}
	if err := r.setUpNetwork(ctx); err != nil {
		return r.ended(startFailure(err))
	}
	r.meter.Start(nil, time.Now())
	return r.takeOverAsleep(&slumber{vm: record.VM, disks: record.Disks, key: record.Key}, nil)
}

func (r *Runner) takeOverAsleep(s *slumber, frames [][]byte) state {
	r.takeOver(s.vm, s.vm.LogOffset)
	r.meter.Pause()
	r.owe(s.vm.Asleep.WakeSize)
	r.visits.Update(func(v *visits) { v.barred, s.visits = true, v.begun-v.open })
	var err error
	s.doorman, err = r.net.Guard()
	if err != nil {
		return r.ended(startFailure(err))
	}
	s.doorman.Keep(frames)
	return r.sleeping(s)
}
