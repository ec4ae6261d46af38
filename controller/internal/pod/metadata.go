package pod

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// uidLabel tells a VM's pods from those of a namesake in another namespace.
	uidLabel = "vm.neon.tech/uid"
	// managedAnnotation lists the keys that the controller has set, so that it can remove
	// those and leave alone what others have added.
	managedAnnotation = "vm.neon.tech/managed-metadata"
	// inheritedAnnotation has the labels of others that a target last saw on its source.
	inheritedAnnotation = "vm.neon.tech/inherited-labels"
	// storageAnnotation tells the controller's request of ephemeral storage from a VM's own, or a LimitRange's.
	storageAnnotation = "vm.neon.tech/made-with-storage"
	// generationAnnotation is that of the VM when the pod was made.
	generationAnnotation       = "vm.neon.tech/made-for-generation"
	accelerationAnnotation     = "vm.neon.tech/made-for-acceleration"
	defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"
)

// ImageAnnotation is the runner image that a pod was made with. Others' webhooks may point its
// container at a mirror.
const ImageAnnotation = "vm.neon.tech/made-with-image"

type managed struct {
	Labels      []string `json:"labels"`
	Annotations []string `json:"annotations"`
}

func managedKeys(p *corev1.Pod) (keys managed) {
	_ = json.Unmarshal([]byte(p.Annotations[managedAnnotation]), &keys)
	return keys
}

type usage struct {
	CPU    v1.CPU            `json:"cpu"`
	Memory resource.Quantity `json:"memory"`
}

// SyncMetadata keeps a pod's labels and annotations in step with its VM's. A pod loses the VM's
// labels only once its guest has moved out, since a NetworkPolicy may select on any of them.
func SyncMetadata(p *corev1.Pod, vm *v1.VirtualMachine, size runnerapi.Size, mayHaveGuest bool) {
	labels, annotations := map[string]string{}, map[string]string{}
	if mayHaveGuest {
		maps.Copy(labels, vm.Labels)
		labels[runnerpod.NameLabel] = vm.Name
	}
	labels[runnerpod.RunnerLabel], labels[uidLabel] = vm.Name, string(vm.UID)

	maps.Copy(annotations, vm.Annotations)
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	delete(annotations, managedAnnotation)
	delete(annotations, inheritedAnnotation)
	delete(annotations, storageAnnotation)
	delete(annotations, generationAnnotation)
	delete(annotations, ImageAnnotation)
	delete(annotations, accelerationAnnotation)
	delete(annotations, runnerpod.OverlayAnnotation)
	if n := vm.Spec.ExtraNetwork; n != nil && n.Enable {
		annotations[runnerpod.OverlayAnnotation] = n.Interface
	}
	annotations[defaultContainerAnnotation] = runnerpod.RunnerContainer
	annotations[runnerpod.UsageAnnotation] = toJSON(usage{v1.CPU(size.CPU), v1.Quantity(size.Memory)})

	before := managedKeys(p)
	p.Labels, p.Annotations = replace(p.Labels, before.Labels, labels), replace(p.Annotations,
		before.Annotations, annotations)
	p.Annotations[managedAnnotation] = toJSON(managed{slices.Sorted(maps.Keys(labels)),
		slices.Sorted(maps.Keys(annotations))})
}

func replace(all map[string]string, old []string, with map[string]string) map[string]string {
	result := map[string]string{}
	maps.Copy(result, all)
	for _, key := range old {
		delete(result, key)
	}
	maps.Copy(result, with)
	return result
}

func toJSON(v any) string {
	data, _ := json.Marshal(v) // These types cannot fail.
	return string(data)
}

// Usage returns the size that SyncMetadata has noted on a pod.
func Usage(p *corev1.Pod) runnerapi.Size {
	var u usage
	_ = json.Unmarshal([]byte(p.Annotations[runnerpod.UsageAnnotation]), &u)
	return runnerapi.Size{CPU: u.CPU.Milli(), Memory: units.Bytes(u.Memory.Value())}
}
