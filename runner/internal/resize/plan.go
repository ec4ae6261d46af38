package resize

import (
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Clamp returns the size nearest to want that the machine can have.
func Clamp(want runnerapi.Size, m runnerapi.Machine) runnerapi.Size {
	return runnerapi.Size{
		CPU:    min(max(want.CPU, m.Min.CPU), m.Max.CPU),
		Memory: min(max(want.Memory.RoundUp(m.MemoryStep), m.Min.Memory), m.Max.Memory),
	}
}

type resource int

const (
	cpu resource = iota
	memory
)

// plan returns the resources to resize, in order. settled says that the previous resize ran to its end.
func plan(has runnerapi.Resources, settled bool, req Request) []resource {
	switch {
	case req.BestEffort && settled && req.Size.Memory == has.Requested.Memory:
		return []resource{cpu}
	case req.BestEffort && req.Size.Memory > has.OnlineMemory:
		// The workload needs the memory now, and may be killed while it waits.
		return []resource{memory, cpu}
	case !req.BestEffort && req.Size.CPU < has.CPU && has.Failure == nil:
		// Hotplugging memory is work for the guest, so it keeps its CPU until that is done. After a
		// failure the memory is likely to take long again, and the CPU does not wait.
		return []resource{memory, cpu}
	default:
		return []resource{cpu, memory}
	}
}

// memoryGoal returns how much hot-plugged memory to ask the guest to hold next. On the way
// down it goes only as far, in whole steps, as the guest can spare: the kernel would give up
// its last free page, and then kill the workload at the next allocation.
func memoryGoal(plugged, target, spare, step units.Bytes) units.Bytes {
	if target >= plugged {
		return target
	}
	needed := plugged - min(max(spare, 0), plugged)
	return min(max(target, needed.RoundUp(step)), plugged)
}

// usableCPU returns how much CPU a guest has with so many vCPUs online.
func usableCPU(requested units.MilliCPU, online int) units.MilliCPU {
	if requested.VCPUs() == online {
		return requested
	}
	return units.MilliCPU(online) * units.CPU
}
