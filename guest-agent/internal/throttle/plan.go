package throttle

import (
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// The kernel throttles by how far a cgroup is above memory.high in proportion, and not at all
	// within 1.25%. So the reserve is baseReserve and one part in reserveDivisor of the memory.
	baseReserve    = 16 * units.MiB
	reserveDivisor = 50
	// New memory costs the kernel one part in plugCostDivisor, for the records and the tables of its
	// pages. That much is kept for the first movableFactor times the boot memory. What comes after holds its own.
	plugCostDivisor, movableFactor = 56, 8
	// scarce is next to no memory.
	scarce = 16 * units.MiB
	// leastWindow lets a workload go on while its kernel is short.
	leastWindow = 8 * units.MiB

	// fastestAllocation, per second, is what the time between two samples allows for.
	fastestAllocation = 4 * units.GiB
	// The bounds of that time while the workload runs.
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
	// workload is what its cgroup holds, and others what else is in use, apart from the records of
	// hot-plugged pages. reported is the free memory that the host is discarding just now.
	workload, others, reported units.Bytes
}

// plan is what to do until the next sample.
type plan struct {
	// limit is the most that the workload may hold until the VM has grown, and high adds a bound
	// on how much it may allocate unseen. Both may be cgroup.NoLimit.
	limit, high units.Bytes
	// reserve is what limit leaves free, and forGrowth what it leaves free or as cache on top.
	reserve, forGrowth units.Bytes
	// convert gives the kernel a block of movable memory. If that is urgent, the workload is frozen meanwhile.
	convert, urgent bool
	// short asks the VM to grow. Until it has, stall slows each task that allocates as far as the kernel
	// can, and freeze stops them all. That comes last, as it interrupts system calls like a signal.
	short, stall, freeze bool
	// interval is how soon the memory could be used up.
	interval time.Duration
}

func (s sample) plugged() units.Bytes { return s.Total - s.boot }

func (s sample) pageRecords() units.Bytes { return procfs.PageRecords(s.plugged()) }

// reserve returns what a guest with that much hot-plugged memory keeps free, and what it keeps
// free or as cache on top of that.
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
		room := s.Total - s.pageRecords() - s.others - s.workload + cache - free - forGrowth
		p.high, p.short, slack = p.limit, room < scarce, min(slack, room)
	}
	if s.Movable.Total > 0 {
		// No limit of a cgroup tells one kind of memory from the other. So the workload gets only what
		// would fit if all of it were the kernel's, and raises an alarm when it has taken that.
		p.high = min(p.high, s.workload+max(s.Kernel.Available-scarce, leastWindow))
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

// kernelShort reports whether the kernel is running out of memory for its own data. What it is
// given may never be unplugged again, so a workload that merely has its pages there counts only
// when next to nothing is left.
func (s sample) kernelShort() bool {
	available, own := s.Kernel.Available+s.reported, s.Total-s.Free-s.reported-s.Files-s.Anonymous
	return available < scarce || available < s.Kernel.Total/4 && own > s.Kernel.Total/2
}

// after adds what follows from how much the workload holds once its cache has made way. The
// kernel only slows each task down, so many of them, or one for long, would use the reserve up.
func (p plan) after(workload units.Bytes) plan {
	if p.limit != cgroup.NoLimit {
		over := workload - p.limit
		p.short = p.short || over > p.reserve/4
		p.stall = over > p.reserve/2
		p.freeze = p.freeze || over > p.reserve*3/4+p.forGrowth/2
	}
	p.stall = p.stall || p.freeze
	return p
}

// steady follows a reading of the memory that is not the workload's. That changes slowly, while
// free page reporting takes up to 128 MiB off the free lists for a moment.
func steady(was, reading units.Bytes, elapsed time.Duration) units.Bytes {
	const perSecond = 32 * units.MiB
	step := units.Bytes(min(elapsed, longestInterval).Seconds() * float64(perSecond))
	return min(max(reading, was-step), was+step)
}
