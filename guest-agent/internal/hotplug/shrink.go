package hotplug

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// headroom is what a guest keeps available after a shrink, so that the next allocation
	// does not meet the OOM killer.
	headroom = 48 * units.MiB
	// reclaimStep is how much is reclaimed between looks at the clock.
	reclaimStep = 32 * units.MiB
	// reclaimTime bounds MakeRoom. The unplug itself evicts what is left.
	reclaimTime = time.Second
)

// Needed returns how much hot-plugged memory must stay, so as not to starve the workload
// and to leave it that reserve.
func (r *Resources) Needed(reserve units.Bytes) (units.Bytes, error) {
	r.converting.Lock()
	defer r.converting.Unlock()
	m, err := readMeminfo()
	if err != nil {
		return 0, err
	}
	m.Available -= max(reserve-headroom/2, 0)
	return needed(m, m.Total-r.bootMemory), nil
}

// MakeRoom drops the cache that would not fit if only target were hot-plugged, so that the
// unplug need not move it about first. It does what it can: the unplug works without it.
func (r *Resources) MakeRoom(ctx context.Context, target units.Bytes) {
	r.dropKernelCaches(target)
	for start := time.Now(); time.Since(start) < reclaimTime && ctx.Err() == nil; {
		m, err := readMeminfo()
		if err != nil {
			return
		}
		clean, dirty := surplusCache(m, m.Total-r.bootMemory, target)
		stuck := clean > 0 && cgroup.Reclaim(min(clean, reclaimStep), m.SwapTotal > 0) != nil
		if dirty > 0 || stuck && m.Dirty > 0 {
			r.writeBack()
		}
		if stuck || clean <= reclaimStep {
			return
		}
	}
}

// writeBack has dirty cache become clean, in the background, for the next MakeRoom.
func (r *Resources) writeBack() {
	if r.syncing.CompareAndSwap(false, true) {
		go func() {
			defer r.syncing.Store(false)
			unix.Sync()
		}()
	}
}

func readMeminfo() (procfs.Meminfo, error) {
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return procfs.Meminfo{}, err
	}
	return procfs.ParseMeminfo(text)
}

// needed is what is left of hotplugged without the memory that is free or can be reclaimed.
func needed(m procfs.Meminfo, hotplugged units.Bytes) units.Bytes {
	spare := max(m.Available+procfs.PageRecords(hotplugged)-headroom, 0)
	return max(hotplugged-spare, 0)
}

// surplusCache returns the cache that has to go for the guest to come as near target as it can.
func surplusCache(m procfs.Meminfo, hotplugged, target units.Bytes) (clean, dirty units.Bytes) {
	leaving := hotplugged - max(target, needed(m, hotplugged))
	if leaving <= 0 {
		return 0, 0
	}
	surplus := min(max(leaving-procfs.PageRecords(leaving)+headroom-m.Free, 0), m.Files)
	clean = min(surplus, max(m.Files-m.Dirty, 0))
	return clean, surplus - clean
}
