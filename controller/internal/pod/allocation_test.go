package pod

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyAResizeThatLackedTheDaemonIsAskedForAgain(t *testing.T) {
	const away = "Allocate failed due to no healthy devices present; " +
		"cannot allocate unhealthy devices vm.neon.tech/devices, which is unexpected"
	for _, c := range []struct {
		message    string
		generation int64
		again      bool
	}{{away, 2, true}, {away, 1, false}, {"Node didn't have enough resource: cpu", 2, false}} {
		p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Generation: 2}}
		p.Spec.Containers = []corev1.Container{{Name: "neonvm-runner", Resources: corev1.ResourceRequirements{
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Ki")},
			Requests: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Ki")},
		}}}
		p.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: corev1.PodReasonDeferred,
			Message: c.message, ObservedGeneration: c.generation,
		}}
		switch r := RetryResize(p); {
		case (r != nil) != c.again:
			t.Errorf("%+v: asked for %v", c, r)
		case r == nil:
		case r.Requests.Memory().Value() != 1025 || r.Limits.Memory().Value() != 1025:
			t.Errorf("asked for %v", r)
		case !strings.Contains(ResizeProblem(p).Message, "daemon"):
			t.Errorf("the problem is %q", ResizeProblem(p).Message)
		}
	}
}
