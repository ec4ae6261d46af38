// Package hotplug is the guest's side of a resize: it turns vCPUs on and off, and says how
// much memory is online and how much could go. The kernel onlines memory by itself.
package hotplug

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/internal/latest"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const pollInterval = 4 * time.Millisecond

// Resources are the guest's vCPUs and memory.
type Resources struct {
	bootMemory units.Bytes
	cpus       cpuDir
	ratio      movableRatio
	syncing    atomic.Bool

	// newest is the highest order that Match has been given.
	newest   latest.Value[uint64]
	changing sync.Mutex
	// matched is set after each attempt to turn vCPUs on or off.
	matched latest.Value[struct{}]
}

// New must be called before any memory is plugged: the runner plugs none until the agent answers.
func New() *Resources {
	return &Resources{bootMemory: totalMemory(), cpus: "/sys/devices/system/cpu", ratio: movableRatio{path: movableRatioFile}}
}

// BootMemory is the kernel's total before any memory was plugged.
func (r *Resources) BootMemory() units.Bytes { return r.bootMemory }

// Match turns vCPUs on or off to match want, and waits for its memory. It returns what is
// online when that is reached, when the time is up, or when a call with a higher order has
// been made. From then on it changes nothing.
func (r *Resources) Match(order uint64, want guestapi.Size, wait time.Duration) (guestapi.Size, error) {
	r.newest.Update(func(newest *uint64) { *newest = max(*newest, order) })
	var got guestapi.Size
	var err error
	for start := time.Now(); ; time.Sleep(pollInterval) {
		superseded := r.newest.Get() != order
		// Looking takes CPU from the kernel's work on memory, so only what is left is looked at.
		if got.VCPUs != want.VCPUs || superseded {
			got.VCPUs, err = r.matchCPUs(order, want.VCPUs)
		}
		if got.HotplugMemory = totalMemory() - r.bootMemory; got == want || superseded || time.Since(start) >= wait {
			return got, err
		}
	}
}

// matchCPUs returns how many vCPUs are online afterwards.
func (r *Resources) matchCPUs(order uint64, want int) (int, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if r.newest.Get() == order {
		defer r.matched.Set(struct{}{})
		return r.cpus.setOnlineCount(want)
	}
	online, err := r.cpus.online()
	return online.count(), err
}

// OnlineVCPUs yields how many vCPUs are online, and again when Match has changed that, until
// ctx ends. Match does not wait for the reader.
func (r *Resources) OnlineVCPUs(ctx context.Context) iter.Seq[int] {
	return func(yield func(int) bool) {
		last := 0
		for range r.matched.Follow(ctx) {
			online, err := r.cpus.online()
			if err != nil || online.count() == last {
				continue
			}
			last = online.count()
			if !yield(last) {
				return
			}
		}
	}
}

// totalMemory is MemTotal, which moves by exactly what is plugged or unplugged.
func totalMemory() units.Bytes {
	total, _ := procfs.TotalAndFree()
	return total
}
