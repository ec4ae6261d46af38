package probe

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// A chunk every rampPace is 40 MiB a second. At twice that, the policy's forecast would
	// grow a VM of 512 MiB before the threshold does.
	chunk    = 512 * units.KiB
	rampPace = 12500 * time.Microsecond
	// memoryPoll applies only while the VM is due to grow.
	memoryPoll = 2 * time.Millisecond
)

// allocator takes memory, and never gives it back.
type allocator struct {
	watch     stopwatch
	meminfo   *meminfo
	bootTotal units.Bytes
	// headroom is under the threshold, as of the last step.
	headroom units.Bytes
}

// loadMemory calls grow, which returns when the VM has grown, as often as r asks.
func loadMemory(r Request, grow func(*allocator) error) (_ Result, err error) {
	a := &allocator{watch: stopwatch{Request: r}}
	a.meminfo, err = openMeminfo()
	if err != nil {
		return Result{}, err
	}
	defer a.meminfo.close()
	a.bootTotal, err = memTotal()
	if err != nil {
		return Result{}, err
	}
	for err == nil && a.watch.growths() < r.Growths {
		err = grow(a)
	}
	return a.watch.Result, err
}

func (a *allocator) ramp() error {
	before := a.watch.growths()
	return a.rampWhile(func() bool { return a.watch.growths() == before })
}

func (a *allocator) jump() error {
	// A jump is as long as a slot moves the threshold, and has that in its middle.
	half := units.Bytes(float64(a.watch.Slot) * a.watch.Target.Fraction() / 2)
	if err := a.step(0); err != nil {
		return err
	}
	if err := a.rampWhile(func() bool { return a.headroom > half }); err != nil {
		return err
	}
	before := a.watch.growths()
	rest()
	err := a.step(0)
	for deadline := time.Now().Add(growTimeout); err == nil && a.watch.growths() == before; {
		switch now := time.Now(); {
		case now.After(deadline):
			return a.overdue()
		case a.headroom > -half:
			err = a.step(chunk)
		default:
			err = errors.Join(a.wait(now.Add(rampPace)), a.step(0))
		}
	}
	return err
}

func (a *allocator) rampWhile(more func() bool) error {
	for deadline := time.Now().Add(growTimeout); more(); {
		began, size := time.Now(), chunk
		if began.After(deadline) {
			return a.overdue()
		}
		// A VM that fails to grow is reported, rather than run out of memory.
		if a.headroom < -a.watch.Boot/8 {
			size = 0
		}
		if err := a.step(size); err != nil {
			return err
		}
		if err := a.wait(began.Add(rampPace)); err != nil {
			return err
		}
	}
	return nil
}

// step allocates, and takes a reading.
func (a *allocator) step(size units.Bytes) error {
	began := time.Now()
	if size > 0 {
		// One call that fills the pages costs much less than a fault for each.
		const flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_POPULATE
		if _, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, flags); err != nil {
			return fmt.Errorf("allocate %s: %w", size, err)
		}
	}
	total, available, err := a.meminfo.read()
	if err != nil {
		return err
	}
	r := reading{plugged: total - a.bootTotal, available: available}
	a.watch.observe(r, began, time.Now())
	a.headroom = a.watch.headroom(r)
	return nil
}

// wait passes the time until then, and meanwhile looks out for a growth that is due.
func (a *allocator) wait(until time.Time) error {
	for !a.watch.crossed.IsZero() && time.Now().Before(until) {
		nanosleep(min(memoryPoll, time.Until(until)))
		total, err := memTotal()
		if err != nil {
			return err
		}
		a.watch.observePlugged(total-a.bootTotal, time.Now())
	}
	nanosleep(time.Until(until))
	return nil
}

func (a *allocator) overdue() error {
	return fmt.Errorf("the VM stayed at %s for %s, with use %d MiB past the threshold",
		a.watch.Boot+a.watch.plugged, growTimeout, -a.headroom/units.MiB)
}
