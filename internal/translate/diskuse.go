package translate

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// diskStatus is for a VM that is live. It returns the message of the condition DiskFull, or "".
func diskStatus(vm *v1.VirtualMachine, disks []runnerapi.DiskUse, now metav1.Time) string {
	// A migration's target has not measured them yet, and the source's figures still hold.
	if disks != nil {
		var full *runnerapi.Problem
		var messages []string
		vm.Status.Disks = nil
		for _, d := range disks {
			vm.Status.Disks = append(vm.Status.Disks, v1.DiskStatus{
				Name: d.Name, MountPath: d.MountPath, UsedInodes: d.UsedInodes, Inodes: d.Inodes,
				Used: v1.Quantity(d.Used.RoundUp(units.KiB)), Capacity: v1.Quantity(d.Capacity.RoundUp(units.KiB)),
			})
			if d.Full != "" {
				messages = append(messages, d.DescribeFull()+": delete files, or "+howToGrow(vm, d.Name))
				full = &runnerapi.Problem{Reason: string(d.Full), Message: strings.Join(messages, "; ")}
			}
		}
		Condition(vm, v1.ConditionDiskFull, full, now)
	}
	if c := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionDiskFull); c != nil {
		return c.Message
	}
	return ""
}

func howToGrow(vm *v1.VirtualMachine, name string) string {
	at := slices.IndexFunc(vm.Spec.Disks, func(d v1.Disk) bool { return d.Name == name })
	// Only in a cluster does a runner have a certificate.
	inCluster := vm.Status.RunnerCertificate != nil
	if at < 0 && inCluster {
		return "recreate the VM with a larger spec.guest.rootDisk.size"
	} else if at < 0 {
		return fmt.Sprintf("grow it with bellows restart %s --disk-size SIZE", vm.Name)
	}
	switch d := vm.Spec.Disks[at]; {
	case d.ClaimName(vm.Name) == "":
		return fmt.Sprintf("recreate the VM with a larger size in spec.disks[%d]", at)
	case !inCluster:
		return fmt.Sprintf("grow it with bellows volume grow %s --size SIZE", d.ClaimName(vm.Name))
	case d.VolumeClaimTemplate != nil:
		return fmt.Sprintf("raise the storage request in spec.disks[%d].volumeClaimTemplate", at)
	default:
		return "raise the storage request of the claim " + d.ClaimName(vm.Name)
	}
}
