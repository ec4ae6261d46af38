package fleet

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/internal/runnerpod"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestAPodCountsAsWhatTheKubeletHasGivenIt(t *testing.T) {
	cpu := func(m int64) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: *resource.NewMilliQuantity(m, resource.DecimalSI)}
	}
	for name, c := range map[string]struct{ asked, allocated, applied int64 }{
		"growing": {1100, 600, 600}, "asked to shrink": {600, 1100, 1100}, "shrunk, and not yet applied": {600, 600, 1100},
	} {
		p := &corev1.Pod{}
		p.Spec.Containers = []corev1.Container{
			{Name: runnerpod.RunnerContainer, Resources: corev1.ResourceRequirements{Requests: cpu(c.asked)}},
			{Name: runnerpod.DiskContainer, Resources: corev1.ResourceRequirements{Requests: cpu(10)}},
		}
		p.Status.ContainerStatuses = []corev1.ContainerStatus{
			{
				Name: runnerpod.RunnerContainer, AllocatedResources: cpu(c.allocated),
				Resources: &corev1.ResourceRequirements{Requests: cpu(c.applied)},
			},
		}
		if got := given(p).CPU; got != units.MilliCPU(c.allocated+10) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
