package pod

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// usualRootDisk is vm-builder's default. An image's real size is known only to the node that pulls it.
	usualRootDisk = units.GiB
	// runnerStorage allows for the containers' logs and the initramfs.
	runnerStorage = 128 * units.MiB
)

// LocalStorage returns the ephemeral storage to request for a VM's next pod. A kubelet that is short
// of disk first evicts the pods that use more than they request. The request cannot be resized, so it
// is that percentage of the most that the pod can come to hold.
//
// The disks are sparse, and may be declared larger than a node. So it is at most half of the smallest
// node that runs VMs, which has room for a source and its target.
func LocalStorage(vm *v1.VirtualMachine, percent uint, nodes []corev1.Node) units.Bytes {
	var halves []units.Bytes
	for i := range nodes {
		has := nodes[i].Status.Allocatable
		if _, runsVMs := has[runnerpod.DevicesResource]; runsVMs {
			halves = append(halves, units.Bytes(has.StorageEphemeral().Value())/2)
		}
	}
	wanted := mostStored(&vm.Spec) / units.MiB * units.Bytes(percent) / 100
	if len(halves) > 0 {
		wanted = min(wanted, slices.Min(halves)/units.MiB)
	}
	return wanted * units.MiB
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

// requestStorage yields to the VM's podResources. Kubernetes takes a limit for the request too.
func requestStorage(r corev1.ResourceRequirements, size units.Bytes) {
	_, requested := r.Requests[corev1.ResourceEphemeralStorage]
	_, limited := r.Limits[corev1.ResourceEphemeralStorage]
	if size > 0 && !requested && !limited {
		r.Requests[corev1.ResourceEphemeralStorage] = v1.Quantity(size)
	}
}
