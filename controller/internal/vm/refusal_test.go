package vm

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestRefusalOfMemory(t *testing.T) {
	asking, quota := pod.GrantStep{Resources: &corev1.ResourceRequirements{}}, &metav1.Condition{Reason: "Refused"}
	answer := func(reason string) pod.GrantStep { return pod.GrantStep{Obstacle: &runnerapi.Problem{Reason: reason}} }
	for name, c := range map[string]struct {
		room    pod.GrantStep
		pending *metav1.Condition
		mayMove bool
		want    runnerapi.Refusal
	}{
		"about to ask":            {room: asking},
		"no answer yet":           {},
		"a quota":                 {room: asking, pending: quota, mayMove: true, want: runnerapi.RefusedPermanently},
		"a quota that was raised": {pending: quota},
		"a full node":             {room: answer(corev1.PodReasonDeferred), want: runnerapi.RefusedTemporarily},
		"a small node":            {room: answer(corev1.PodReasonInfeasible), want: runnerapi.RefusedPermanently},
		"a small node, and a move": {
			room: answer(corev1.PodReasonInfeasible), mayMove: true, want: runnerapi.RefusedTemporarily,
		},
	} {
		if got := memoryRefusal(c.room, c.pending, c.mayMove); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
