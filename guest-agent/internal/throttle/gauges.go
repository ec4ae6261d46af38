package throttle

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/proto/units"
)

// gauges are the kernel files that the throttle reads.
type gauges struct{ meminfo, zoneinfo, current, cpuStat *procfs.File }

// open returns the descriptors that raise alarms.
func (g *gauges) open() (alarms []int, err error) {
	open := func(path string) *procfs.File {
		f, failure := procfs.Open(path, unix.O_RDONLY)
		err = cmp.Or(err, failure)
		return f
	}
	g.meminfo, g.zoneinfo = open("/proc/meminfo"), open("/proc/zoneinfo")
	g.current, g.cpuStat = open(cgroup.WorkloadFile("memory.current")), open(cgroup.WorkloadFile("cpu.stat"))
	events := open(cgroup.WorkloadFile("memory.events"))
	if err != nil {
		return nil, err
	}
	alarms = []int{events.Descriptor()}
	// Pressure reveals kernel data displacing the cache. On a kernel without PSI, the timer finds it.
	pressure, err := procfs.Open(cgroup.WorkloadFile("memory.pressure"), unix.O_RDWR)
	if err == nil && procfs.AlarmOnStall(pressure) == nil {
		alarms = append(alarms, pressure.Descriptor())
	}
	return alarms, nil
}

func (g *gauges) cpuUsed() int64 {
	text, _ := g.cpuStat.Head()
	return procfs.Field(text, "usage_usec")
}

func (g *gauges) workload() units.Bytes {
	text, _ := g.current.Head()
	return units.Bytes(procfs.Number(text))
}

func (g *gauges) memory() (z procfs.Zones, m procfs.Meminfo, workload units.Bytes, err error) {
	zoneinfo, err := g.zoneinfo.All()
	if err != nil {
		return z, m, 0, err
	}
	meminfo, err := g.meminfo.Head()
	if err != nil {
		return z, m, 0, err
	}
	workload = g.workload()
	m, err = procfs.ParseMeminfo(meminfo)
	return procfs.ParseZones(zoneinfo), m, workload, err
}
