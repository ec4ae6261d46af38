package fleet

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func gib(n float64) size { return size{Memory: units.Bytes(n * float64(units.GiB))} }

// running is a VM of one CPU on node "hot", that weighs just its memory.
func running(name string, slots int32, class v1.ServiceClass) guest {
	vm := &v1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: name, Labels: map[string]string{v1.LabelAutoMigration: "true"},
		},
	}
	vm.Spec.ServiceClass, vm.Spec.Guest.MemorySlots = class, v1.MemorySlots{Min: 1, Use: slots, Max: 64}
	vm.Default()
	has := gib(float64(slots))
	memory := v1.Quantity(has.Memory)
	vm.Status = v1.VirtualMachineStatus{Phase: v1.Running, PodName: name + "-pod", Node: "hot", MemorySize: &memory,
		Resources: &v1.Resources{
			CPU: v1.CPUStages{
				Requested: vm.Spec.Guest.CPUs.Use,
			}, Memory: v1.MemoryStages{Requested: memory, Plugged: memory, Online: memory},
		}}
	vm.Status.Machine = &v1.MachineStatus{Accelerator: "tcg"}
	p := pod.New(vm, pod.Options{Name: vm.Status.PodName, Reserve: has.Add(size{CPU: units.CPU})})
	p.Spec.NodeName = "hot"
	return guest{VirtualMachine: vm, pod: p, weight: weight{has, has}}
}

// nodeWith has 100 GiB and 100 cores, of which so many GiB are taken.
func nodeWith(name string, taken float64) *node {
	n := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelArchStable: "amd64"}},
	}
	n.Status.Allocatable = corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("100"), corev1.ResourceMemory: resource.MustParse("100Gi"),
		runnerpod.DevicesResource: resource.MustParse("1k"),
	}
	return &node{Node: n, capacity: sizeOf(n.Status.Allocatable), weight: weight{gib(taken), gib(taken)}}
}
