package vm

import (
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// unadmitted is a VM that has woken without its driver's word.
type unadmitted struct {
	// sleep is the number of the sleep that it has woken from.
	sleep int64
	// reserved is all the room that it can count on.
	reserved runnerapi.Size
}

// keepToReservation cuts down what the driver has asked for, until it knows that the VM has woken.
// The rest of that room may be someone else's by now.
func (d *desire) keepToReservation() {
	if d.unadmitted == nil || !d.Sleep.Gated || d.Sleep.Admitted >= d.unadmitted.sleep {
		d.unadmitted = nil
		return
	}
	d.Size, d.Grant = d.Size.Min(d.unadmitted.reserved), &runnerapi.Grant{}
}

// leastSize has all the memory that the saved guest has plugged.
func (r *Runner) leastSize(s *slumber) runnerapi.Size {
	h := s.vm.Hardware
	return runnerapi.Size{CPU: r.machine.Min.CPU, Memory: (h.BootMemory + h.Plugged).RoundUp(r.machine.MemoryStep)}
}

// wakeAnywayAt is zero unless the VM wants to wake, and has room reserved for that.
func (s *slumber) wakeAnywayAt(d desire) time.Time {
	if s.wakingSince.IsZero() || d.Sleep.WakeAnywayAfter == 0 {
		return time.Time{}
	}
	return s.wakingSince.Add(d.Sleep.WakeAnywayAfter.Duration())
}

// outOfPatience says when mayWake will change by itself. Call it before that.
func (s *slumber) outOfPatience(d desire) <-chan time.Time {
	left := time.Until(s.wakeAnywayAt(d))
	if left <= 0 {
		return nil
	}
	return time.After(left)
}

func (r *Runner) mayWake(s *slumber, d desire) bool {
	admitted, anyway := !d.Sleep.Gated || d.Sleep.Admitted == r.Observed.Get().Sleep.Number, s.wakeAnywayAt(d)
	return s.waking != "" && (admitted || !anyway.IsZero() && !time.Now().Before(anyway))
}

// limitUnlessAdmitted is for a VM that leaves its sleep. It reports whether that must keep to its reservation.
func (r *Runner) limitUnlessAdmitted(s *slumber) (limited bool) {
	r.desired.Update(func(d *desire) {
		d.unadmitted = &unadmitted{sleep: r.Observed.Get().Sleep.Number, reserved: r.leastSize(s)}
		d.keepToReservation()
		limited = d.unadmitted != nil
	})
	return limited
}

// startSmall has the driver and the scaler take the reserved size for the one that the VM has.
func (r *Runner) startSmall(s *slumber) {
	least := r.leastSize(s)
	r.log.Warn("the VM was given no room to wake in, and runs in what was reserved until it is",
		zap.Stringer("cpus", least.CPU), zap.Stringer("memory", least.Memory))
	r.owe(s.vm.Asleep.WakeSize)
	r.resizer.Now.Requested = least
	r.reportResources(r.resizer.Now)
	if r.arrivedWith != nil {
		r.arrivedWith = new(*r.arrivedWith)
		r.arrivedWith.Policy = r.arrivedWith.Policy.Having(least)
	}
}
