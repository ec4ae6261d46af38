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
	// headroom is what a guest keeps available after a shrink, so that the next allocation does not trigger the OOM
	// killer.
	headroom = 48 * units.MiB
	// reclaimStep is how much is reclaimed between checks of the deadline.
	reclaimStep = 32 * units.MiB
	// reclaimTime bounds PrepareShrink. The unplug itself evicts the rest.
	reclaimTime = time.Second
)

// Needed returns how much hotplugged memory must stay for the workload's current usage plus reserve.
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

// PrepareShrink evicts the cache that would not fit in target, so that the unplug does not have to migrate it. It is
// best effort: the unplug works without it.
func (r *Resources) PrepareShrink(ctx context.Context, target units.Bytes) {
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

// writeBack starts writing back dirty pages, so that the next PrepareShrink can evict them.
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

// needed returns hotplugged minus the memory that is free or reclaimable.
func needed(m procfs.Meminfo, hotplugged units.Bytes) units.Bytes {
	spare := max(m.Available+procfs.PageRecords(hotplugged)-headroom, 0)
	return max(hotplugged-spare, 0)
}

// surplusCache returns how much cache must be evicted for the guest to get as close to target as it can.
func surplusCache(m procfs.Meminfo, hotplugged, target units.Bytes) (clean, dirty units.Bytes) {
	leaving := hotplugged - max(target, needed(m, hotplugged))
	if leaving <= 0 {
		return 0, 0
	}
	surplus := min(max(leaving-procfs.PageRecords(leaving)+headroom-m.Free, 0), m.Files)
	clean = min(surplus, max(m.Files-m.Dirty, 0))
	return clean, surplus - clean
}
