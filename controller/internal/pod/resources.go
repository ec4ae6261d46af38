package pod

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// What the runner and QEMU use beside the guest.
const (
	overheadCPU    units.MilliCPU = 100
	overheadMemory                = 192 * units.MiB
	// mappingRatio allows for the page tables and bitmaps that grow with the guest's memory.
	mappingRatio = 128
	// migrationCPU raises the limit, and not the request, while memory is copied and encrypted.
	migrationCPU = units.CPU
)

// Resources returns base with the CPU and memory that a VM of that size needs, or with
// those of its podResources if they are more. Every other resource stays as it is. Memory
// has a limit only if base has one: the guest cannot exceed what is plugged anyway, and a
// limit would also count the host's cache of its disk.
func Resources(
	vm *v1.VirtualMachine, base corev1.ResourceRequirements, size runnerapi.Size, migrating bool,
) corev1.ResourceRequirements {
	r := *base.DeepCopy()
	if r.Requests == nil {
		r.Requests = corev1.ResourceList{}
	}
	if r.Limits == nil {
		r.Limits = corev1.ResourceList{}
	}
	var overcommit v1.Overcommit
	if vm.Spec.Overcommit != nil {
		overcommit = *vm.Spec.Overcommit
	}
	floor := vm.Spec.PodResources
	if g := &vm.Spec.Guest; vm.Spec.ServiceClass == v1.Guaranteed {
		size, overcommit = runnerapi.Size{CPU: g.CPUs.Max.Milli(), Memory: g.Memory(g.MemorySlots.Max)}, v1.Overcommit{}
	}
	memoryOverhead := MemoryOverhead(size.Memory)
	cpuLimit := size.CPU.Burst(vm.Spec.CPUBurst.Milli()) + overheadCPU
	if migrating {
		cpuLimit += migrationCPU
	}

	r.Requests[corev1.ResourceCPU] = most(cpu(divide(size.CPU, overcommit.CPU)+overheadCPU), *floor.Requests.Cpu())
	r.Requests[corev1.ResourceMemory] = most(
		v1.Quantity(divide(size.Memory, overcommit.Memory).RoundUp(units.MiB)+memoryOverhead), *floor.Requests.Memory())
	r.Limits[corev1.ResourceCPU] = most(cpu(cpuLimit), *floor.Limits.Cpu(), *r.Requests.Cpu())
	if _, limited := r.Limits[corev1.ResourceMemory]; limited {
		r.Limits[corev1.ResourceMemory] = most(v1.Quantity(size.Memory+memoryOverhead),
			*floor.Limits.Memory(), *r.Requests.Memory())
	}
	return r
}

// MemoryOverhead returns what the runner and QEMU use beside a guest with that much memory.
func MemoryOverhead(guest units.Bytes) units.Bytes {
	return overheadMemory + (guest / mappingRatio).RoundUp(units.MiB)
}

func cpu(m units.MilliCPU) resource.Quantity {
	return *resource.NewMilliQuantity(int64(m), resource.DecimalSI)
}

func divide[T ~int64](amount T, factor *resource.Quantity) T {
	if factor == nil {
		return amount
	}
	return T(math.Ceil(float64(amount) * 1000 / float64(factor.MilliValue())))
}

func most(first resource.Quantity, others ...resource.Quantity) resource.Quantity {
	for _, q := range others {
		if q.Cmp(first) > 0 {
			first = q
		}
	}
	return first
}
