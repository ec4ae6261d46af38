package node

import (
	"slices"
	"testing"
	"testing/fstest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/internal/runnerpod"
)

func TestWantedInterface(t *testing.T) {
	named := func(name string) func(*corev1.Pod) {
		return func(p *corev1.Pod) { p.Annotations[runnerpod.OverlayAnnotation] = name }
	}
	for name, c := range map[string]struct {
		change  func(*corev1.Pod)
		want    string
		refused bool
	}{
		"asks":           {change: named("net1"), want: "net1"},
		"terminating":    {change: func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }, want: "overlay"},
		"does not ask":   {change: func(p *corev1.Pod) { p.Annotations = nil }},
		"failed":         {change: func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }},
		"succeeded":      {change: func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }},
		"host's network": {change: func(p *corev1.Pod) { p.Spec.HostNetwork = true }, refused: true},
		"empty name":     {change: named(""), refused: true},
		"long name":      {change: named("sixteen-letters-"), refused: true},
		"name template":  {change: named("eth%d"), refused: true},
	} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{runnerpod.OverlayAnnotation: "overlay"}},
		}
		c.change(pod)
		if got, err := wantedInterface(pod); got != c.want || (err != nil) != c.refused {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestPollDelay(t *testing.T) {
	scheduled := time.Now()
	for _, c := range []struct {
		phase       corev1.PodPhase
		attached    bool
		after, want time.Duration
	}{
		{corev1.PodPending, false, time.Second, pollInterval},
		{corev1.PodPending, false, time.Hour, slowPollInterval},
		{corev1.PodPending, true, time.Second, slowPollInterval},
		{corev1.PodRunning, false, time.Second, pollInterval},
		{corev1.PodRunning, true, time.Second, repairInterval},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{
			Phase:      c.phase,
			Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, LastTransitionTime: metav1.NewTime(scheduled)}},
		}}
		if got := pollDelay(pod, c.attached, scheduled.Add(c.after)); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestProcessesOf(t *testing.T) {
	proc := fstest.MapFS{
		"1/cgroup":    {Data: []byte("0::/init.scope\n")},
		"100/cgroup":  {Data: []byte("4:memory:/kubepods/burstable/pod12-ab/c1\n0::/\n")},
		"99/cgroup":   {Data: []byte("0::/../../kubepods-burstable-pod12_ab.slice/cri-containerd-c2.scope\n")},
		"101/cgroup":  {Data: []byte("0::/kubepods/pod34-cd/c3\n")},
		"102/stat":    {},
		"self/cgroup": {Data: []byte("0::/kubepods/pod12-ab/c1\n")},
	}
	if got, err := processesOf(proc, "12-ab"); err != nil || !slices.Equal(got, []int{99, 100}) {
		t.Errorf("got %v, %v, want 99 and 100", got, err)
	}
}
