package events_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/events"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestARunnersReportsBecomeAHistory(t *testing.T) {
	vm := &v1.VirtualMachine{}
	vm.Spec.Guest.ReadinessProbe = &corev1.Probe{}
	vm.Spec.Sleep = &v1.Sleep{AfterIdle: &metav1.Duration{Duration: time.Minute}}
	vm.Default()
	o := runnerapi.Observed{Phase: runnerapi.Booting, Unready: &runnerapi.Problem{Message: "pending"}}
	for _, step := range []struct {
		change func()
		want   string
	}{
		{func() {}, ""},
		{func() { o.Phase, o.Workload.Running = runnerapi.Running, true }, "Started: the VM has started"},
		{func() { o.Unready = nil }, "Ready: "},
		{func() {}, ""},
		{
			func() { o.Disks = []runnerapi.DiskUse{{Name: runnerapi.RootDisk, Full: runnerapi.NoSpace}} },
			"DiskFull: the root",
		},
		{func() { o.Unready = &runnerapi.Problem{Message: "refused"} }, "NotReady: refused; the root disk is full"},
		{func() { o.Disks = nil }, ""},
		{func() { o.Disks = []runnerapi.DiskUse{{Name: runnerapi.RootDisk}} }, "DiskFullCleared: "},
		{
			func() { o.Workload.Restarts, o.Workload.LastExit = 1, &guestapi.Exit{Code: 3} },
			"WorkloadRestarted: the workload exited",
		},
		{
			func() { o.Phase, o.Sleep = runnerapi.Sleeping, &runnerapi.Sleep{Since: time.Now()} },
			"Slept: the VM was suspended after 1m",
		},
		{func() { o.Sleep.WakeReason = "a client" }, ""},
		{func() { o.Phase, o.Sleep, o.Unready = runnerapi.Running, nil, nil }, "Woke: the VM was resumed: a client"},
		{func() { o.Phase, o.Result = runnerapi.Ended, &runnerapi.Result{Message: "code 3"} }, "Exited: code 3"},
		{func() {}, ""},
	} {
		before := vm.DeepCopy()
		step.change()
		translate.Status(vm, o, metav1.Now())
		got := events.Between(before, vm)
		if len(got) != min(len(step.want), 1) ||
			len(got) > 0 && !strings.HasPrefix(got[0].Reason+": "+got[0].Message, step.want) {
			t.Errorf("got %+v, want %q", got, step.want)
		}
	}
}
