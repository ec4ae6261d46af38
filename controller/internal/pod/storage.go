package pod

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// usualRootDisk is vm-builder's default. An image's real size is known only to the node that pulls it.
	usualRootDisk = units.GiB
	// runnerStorage allows for the containers' logs and the initramfs.
	runnerStorage = 128 * units.MiB
)

// StorageAnnotation on a VM is the ephemeral storage that its next pod asks for first.
const StorageAnnotation = "vm.neon.tech/local-storage"

// AnnotatedStorage returns the size in a VM's StorageAnnotation, and whether it has a valid one.
func AnnotatedStorage(vm *v1.VirtualMachine) (units.Bytes, bool) {
	size, err := resource.ParseQuantity(vm.Annotations[StorageAnnotation])
	return units.Bytes(size.Value()), err == nil && size.Sign() >= 0
}

// LocalStorage returns the ephemeral storage to request for a VM's next pod. A kubelet that is short
// of disk first evicts the pods that use more than they request. The request cannot be resized, so it
// is that percentage of the most that the pod can come to hold.
//
// The disks are sparse, and may be declared larger than a node. So it is at most half of the smallest
// node that admits the pod, which has room for a source and its target. With no such node it is no more
// than for the usual root disk, since a node autoscaler adds none for a pod that would not fit.
func LocalStorage(vm *v1.VirtualMachine, next *corev1.Pod, percent uint, nodes []corev1.Node) units.Bytes {
	if size, annotated := AnnotatedStorage(vm); annotated {
		return size
	}
	var halves []units.Bytes
	for i := range nodes {
		if Admits(&nodes[i], next) {
			halves = append(halves, units.Bytes(nodes[i].Status.Allocatable.StorageEphemeral().Value())/2)
		}
	}
	most := usualRootDisk + runnerStorage
	if len(halves) > 0 {
		most = slices.Min(halves)
	}
	return min(mostStored(&vm.Spec)/units.MiB*units.Bytes(percent)/100, most/units.MiB) * units.MiB
}

// LessStorage returns what to ask for in place of a request that there is no room for. It ends at zero.
func LessStorage(size units.Bytes) units.Bytes {
	if size < 2*runnerStorage {
		return 0
	}
	return (size / 2).RoundDown(units.MiB)
}

// StorageDenied returns the request of LocalStorage for which the scheduler has found no room, or zero.
func StorageDenied(p *corev1.Pod) units.Bytes {
	size, _ := resource.ParseQuantity(p.Annotations[storageAnnotation])
	for _, c := range p.Status.Conditions {
		// The scheduler names the missing resource only in its message.
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && p.Spec.NodeName == "" &&
			strings.Contains(c.Message, "Insufficient "+string(corev1.ResourceEphemeralStorage)) {
			return units.Bytes(size.Value())
		}
	}
	return 0
}

func mostStored(s *v1.VirtualMachineSpec) units.Bytes {
	g := &s.Guest
	total := runnerStorage + cmp.Or(units.Bytes(g.RootDisk.Size.Value()), usualRootDisk)
	for _, d := range s.Disks {
		if d.EmptyDisk != nil {
			total += units.Bytes(d.EmptyDisk.Size.Value())
		}
	}
	if g.Settings != nil && g.Settings.Swap != nil {
		total += units.Bytes(g.Settings.Swap.Value())
	}
	if s.Sleep != nil {
		total += g.Memory(g.MemorySlots.Max)
	}
	return total
}

// OwnStorage returns the request in a VM's podResources, if it has one. Kubernetes takes a limit for the request too.
func OwnStorage(vm *v1.VirtualMachine) (units.Bytes, bool) {
	size, has := vm.Spec.PodResources.Requests[corev1.ResourceEphemeralStorage]
	if !has {
		size, has = vm.Spec.PodResources.Limits[corev1.ResourceEphemeralStorage]
	}
	return units.Bytes(size.Value()), has
}

// requestStorage yields to the VM's podResources.
func requestStorage(p *corev1.Pod, vm *v1.VirtualMachine, size units.Bytes) {
	if _, own := OwnStorage(vm); size > 0 && !own {
		request := v1.Quantity(size)
		Runner(p).Resources.Requests[corev1.ResourceEphemeralStorage], p.Annotations[storageAnnotation] = request,
			request.String()
	}
}
