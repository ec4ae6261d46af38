package fleet

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/internal/runnerpod"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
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
		if got := allocated(p).CPU; got != units.MilliCPU(c.allocated+10) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestBestEffortGivesWay(t *testing.T) {
	idle := func(name string, slots int32) donor { return donor{guest: running(name, slots, v1.BestEffort)} }
	using := func(y donor, n float64) donor { y.uses = gib(n).Memory; return y }
	squeezed := func(y donor, n float64, ago time.Duration) donor {
		y.Status.Squeeze = &v1.Squeeze{
			Size: translate.APISize(gib(n).Add(size{CPU: units.CPU})), Node: "hot", Time: metav1.NewTime(epoch.Add(-ago)),
		}
		return y
	}
	leaving, important, pinned := idle("leaving", 4), idle("a", 4), idle("pinned", 1)
	_, move := leaving.history.Attempts(leaving.VirtualMachine, v1.CauseMakeRoom)
	leaving.history, important.pod.Spec.Priority, pinned.Labels[v1.LabelAutoMigration] = append(leaving.history,
		move), new(int32(7)), "false"
	for name, c := range map[string]struct {
		lacking float64
		donors  []donor
		want    string
	}{
		"by no more than is lacking":         {1.5, []donor{idle("a", 4), idle("b", 4)}, "a=2Gi"},
		"down to its minimum, then the next": {4, []donor{idle("a", 4), idle("b", 4)}, "a=1Gi b=3Gi"},
		"the lowest priority first":          {1, []donor{important, idle("b", 4)}, "b=3Gi"},
		"never below what it uses":           {3, []donor{using(idle("a", 4), 2)}, "a=3Gi"},
		"moved if it cannot shrink":          {3, []donor{using(idle("a", 4), 3.1)}, "move a"},
		"a shrink is waited for":             {3, []donor{squeezed(idle("a", 4), 1, time.Second), idle("b", 4)}, ""},
		"but not for ever":                   {3, []donor{squeezed(idle("a", 4), 1, time.Minute)}, "move a"},
		"a move is waited for":               {3, []donor{leaving, idle("b", 4)}, ""},
		"no move that would not do":          {3, []donor{idle("a", 1)}, ""},
		"no move against its label":          {1, []donor{pinned}, ""},
	} {
		concession := planReclaim(gib(c.lacking), c.donors, epoch)
		var got []string
		for vm, to := range concession.squeeze {
			got = append(got, fmt.Sprint(vm.Name, "=", to.Memory))
		}
		for _, g := range concession.migrate {
			got = append(got, "move "+g.Name)
		}
		slices.Sort(got)
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
