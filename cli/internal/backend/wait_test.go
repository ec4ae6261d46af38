package backend

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestWhenAWaitEnds(t *testing.T) {
	now := time.Now()
	// vm has been in its state for a second.
	vm := func(phase v1.Phase, reason string, restarts int32) *v1.VirtualMachine {
		c := metav1.Condition{
			Type: v1.ConditionAvailable, Status: metav1.ConditionFalse, Reason: reason, Message: "why",
			LastTransitionTime: metav1.NewTime(now.Add(-time.Second)),
		}
		if reason == v1.ReasonRunning || reason == v1.ReasonSleeping {
			c.Status = metav1.ConditionTrue
		}
		status := v1.VirtualMachineStatus{Phase: phase, WorkloadRestartCount: restarts, Conditions: []metav1.Condition{c}}
		return &v1.VirtualMachine{Status: status}
	}
	ready, started := Goal{State: Ready}, Goal{State: Ready, JustStarted: true}
	const goesOn, done, looping = "<nil>", "&{0s }", "&{1.5s it is in a crash loop"
	for i, c := range []struct {
		goal Goal
		vm   *v1.VirtualMachine
		want string
	}{
		{ready, vm(v1.Running, v1.ReasonRunning, 0), done},
		{started, vm(v1.Sleeping, v1.ReasonSleeping, 0), done},
		{started, vm(v1.Running, v1.ReasonRunning, 0), "&{2s }"},
		{ready, vm(v1.Running, v1.ReasonRunning, 1), "&{2s }"},
		{ready, vm(v1.Running, v1.ReasonNotReady, 0), goesOn},
		{ready, vm(v1.Running, v1.ReasonRepairing, 0), "&{0s why}"},
		{Goal{State: Stopped}, vm(v1.Running, v1.ReasonRepairing, 0), goesOn},
		{Goal{State: Running}, vm(v1.Running, v1.ReasonNotReady, 0), done},
		{ready, vm(v1.Running, v1.ReasonWorkloadRestarting, 1), goesOn},
		{ready, vm(v1.Running, v1.ReasonWorkloadRestarting, 5), looping},
		{started, vm(v1.Running, v1.ReasonWorkloadRestarting, 5), goesOn},
		{started, vm(v1.Running, v1.ReasonWorkloadRestarting, 6), looping},
		{Goal{State: Stopped}, vm(v1.Running, v1.ReasonWorkloadRestarting, 6), goesOn},
		{ready, vm(v1.Succeeded, runnerapi.ReasonCompleted, 0), "&{0s it has stopped: why}"},
		{started, vm(v1.Succeeded, runnerapi.ReasonCompleted, 0), done},
		{Goal{State: Completed}, vm(v1.Succeeded, runnerapi.ReasonStopped, 0), "&{0s it has stopped"},
		{Goal{State: Stopped}, vm(v1.Failed, runnerapi.ReasonWorkloadFailed, 0), done},
	} {
		got := "<nil>"
		if v := c.goal.judge(vm(v1.Running, "", 5), c.vm, now); v != nil {
			got = fmt.Sprintf("&{%s %s}", v.after, v.failure)
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("case %d: got %s, want %s", i, got, c.want)
		}
	}
}

func TestStartOrder(t *testing.T) {
	for text, want := range map[string]string{
		"a:c,elsewhere b: c:b": "b c a <nil>",
		"a:b b:a":              "b a the annotation vm.neon.tech/depends-on makes a cycle: a -> b -> a",
	} {
		var vms []*v1.VirtualMachine
		for _, word := range strings.Fields(text) {
			name, list, _ := strings.Cut(word, ":")
			meta := metav1.ObjectMeta{Name: name, Annotations: map[string]string{DependsOnAnnotation: list}}
			vms = append(vms, &v1.VirtualMachine{ObjectMeta: meta})
		}
		ordered, err := StartOrder(vms)
		got := ""
		for _, vm := range ordered {
			got += vm.Name + " "
		}
		got += fmt.Sprint(err)
		if got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
