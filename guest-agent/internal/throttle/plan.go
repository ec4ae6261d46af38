package throttle

import (
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// The kernel throttles in proportion to the excess over memory.high, and not at all within 1.25%. So the reserve is
	// baseReserve plus 1/reserveDivisor of the memory.
	baseReserve    = 16 * units.MiB
	reserveDivisor = 50
	// Plugging memory costs the kernel 1/plugCostDivisor of it, for struct pages and page tables. That is reserved for up
	// to movableFactor times the boot memory. Memory beyond that holds its own metadata.
	plugCostDivisor, movableFactor = 56, 8
	// scarce is the amount below which memory counts as exhausted.
	scarce = 16 * units.MiB
	// minWindow lets a workload make progress while the kernel's zone is short of memory.
	minWindow = 8 * units.MiB

	// fastestAllocation is the rate, per second, that the sampling interval allows for.
	fastestAllocation = 4 * units.GiB
	// The bounds of the sampling interval while the workload runs.
	shortestInterval, longestInterval = 4 * time.Millisecond, 250 * time.Millisecond
)

// sample is the guest's memory at one moment.
type sample struct {
	procfs.Meminfo
	procfs.Zones
	// boot is the kernel's total at boot, and block the size of a block.
	boot, block units.Bytes
	// ceiling is how much hot-plugged memory the guest can count on.
	ceiling units.Bytes
	// workload is its cgroup's usage, and others is all other usage except the struct pages of hotplugged memory. reported
	// is the free memory that free page reporting is holding right now.
	workload, others, reported units.Bytes
}

// plan is what to do until the next sample.
type plan struct {
	// limit is the most that the workload may use until the VM has grown. high also bounds how much it may allocate
	// between samples. Both may be cgroup.NoLimit.
	limit, high units.Bytes
	// reserve is what limit leaves free, and forGrowth what it also leaves free or as cache for the next hotplug.
	reserve, forGrowth units.Bytes
	// convert moves a block of movable memory to the kernel's zone. If that is urgent, the workload is frozen first.
	convert, urgent bool
	// short asks the VM to grow. Until it has, stall slows each allocating task as much as the kernel can, and freeze
	// stops all tasks. Freezing is the last resort, because it interrupts system calls like a signal.
	short, stall, freeze bool
	// interval is how soon the memory could be used up.
	interval time.Duration
}

func (s sample) plugged() units.Bytes { return s.Total - s.boot }

func (s sample) pageRecords() units.Bytes { return procfs.PageRecords(s.plugged()) }

// reserve returns what a guest with that much hotplugged memory keeps free, and what it also keeps free or as cache for
// the next hotplug.
func (s sample) reserve(plugged units.Bytes) (free, forGrowth units.Bytes) {
	if plugged >= s.ceiling {
		return 0, 0
	}
	toCome := max(min(s.ceiling, movableFactor*s.boot)-plugged, 0)
	return s.Watermarks + baseReserve + (s.boot+plugged)/reserveDivisor, toCome / plugCostDivisor
}

func decide(s sample) plan {
	p := plan{limit: cgroup.NoLimit, high: cgroup.NoLimit}
	slack := units.Bytes(longestInterval.Seconds() * float64(fastestAllocation))
	growing := s.plugged() < s.ceiling
	if growing {
		free, forGrowth := s.reserve(s.plugged())
		cache := s.Files + s.KernelCaches
		p.reserve, p.forGrowth = free, forGrowth
		p.limit = max(s.Total-s.pageRecords()-s.others-free-max(forGrowth-cache, 0), 0)
		headroom := s.Total - s.pageRecords() - s.others - s.workload + cache - free - forGrowth
		p.high, p.short, slack = p.limit, headroom < scarce, min(slack, headroom)
	}
	if s.Movable.Total > 0 {
		// Cgroup limits do not distinguish zones. So allow the workload only what would fit if all of it were kernel memory,
		// and get an alarm when it has used that.
		p.high = min(p.high, s.workload+max(s.Kernel.Available-scarce, minWindow))
		slack = min(slack, s.Kernel.Available)
		if s.kernelShort() {
			p.convert = s.Movable.Available+s.Kernel.Available/2 >= min(s.block, s.Movable.Total)
			p.urgent = s.Kernel.Available < 2*scarce+s.workload/reserveDivisor
			p.short = p.short || growing && !p.convert
			p.freeze = growing && !p.convert && s.Kernel.Available+s.reported < scarce
		}
	}
	p.interval = max(time.Duration(float64(slack)/float64(fastestAllocation)*float64(time.Second)), shortestInterval)
	return p
}

// kernelShort reports whether the kernel's zone is running out. A converted block may never be unplugged again, so
// workload pages in that zone count only when almost nothing is left.
func (s sample) kernelShort() bool {
	available, own := s.Kernel.Available+s.reported, s.Total-s.Free-s.reported-s.Files-s.Anonymous
	return available < scarce || available < s.Kernel.Total/4 && own > s.Kernel.Total/2
}

// escalate adds the measures for the workload's usage after its cache has been evicted. The kernel only slows each task
// down, so many tasks, or one over a long time, would use up the reserve.
func (p plan) escalate(workload units.Bytes) plan {
	if p.limit != cgroup.NoLimit {
		over := workload - p.limit
		p.short = p.short || over > p.reserve/4
		p.stall = over > p.reserve/2
		p.freeze = p.freeze || over > p.reserve*3/4+p.forGrowth/2
	}
	p.stall = p.stall || p.freeze
	return p
}

// steady rate-limits changes in the reading of non-workload memory. That memory changes slowly, while free page
// reporting briefly takes up to 128 MiB off the free lists.
func steady(was, reading units.Bytes, elapsed time.Duration) units.Bytes {
	const perSecond = 32 * units.MiB
	step := units.Bytes(min(elapsed, longestInterval).Seconds() * float64(perSecond))
	return min(max(reading, was-step), was+step)
}
