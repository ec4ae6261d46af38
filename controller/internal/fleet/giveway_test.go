package fleet

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestBestEffortGivesWay(t *testing.T) {
	idle := func(name string, slots int32) yielder { return yielder{guest: running(name, slots, v1.BestEffort)} }
	using := func(y yielder, n float64) yielder { y.uses = gib(n).Memory; return y }
	squeezed := func(y yielder, n float64, ago time.Duration) yielder {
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
		lacking  float64
		yielders []yielder
		want     string
	}{
		"by no more than is lacking":         {1.5, []yielder{idle("a", 4), idle("b", 4)}, "a=2Gi"},
		"down to its minimum, then the next": {4, []yielder{idle("a", 4), idle("b", 4)}, "a=1Gi b=3Gi"},
		"the lowest priority first":          {1, []yielder{important, idle("b", 4)}, "b=3Gi"},
		"never below what it uses":           {3, []yielder{using(idle("a", 4), 2)}, "a=3Gi"},
		"moved if it cannot shrink":          {3, []yielder{using(idle("a", 4), 3.1)}, "move a"},
		"a shrink is waited for":             {3, []yielder{squeezed(idle("a", 4), 1, time.Second), idle("b", 4)}, ""},
		"but not for ever":                   {3, []yielder{squeezed(idle("a", 4), 1, time.Minute)}, "move a"},
		"a move is waited for":               {3, []yielder{leaving, idle("b", 4)}, ""},
		"no move that would not do":          {3, []yielder{idle("a", 1)}, ""},
		"no move against its label":          {1, []yielder{pinned}, ""},
	} {
		concession := giveWay(gib(c.lacking), c.yielders, epoch)
		var got []string
		for vm, to := range concession.squeeze {
			got = append(got, fmt.Sprint(vm.Name, "=", to.Memory))
		}
		for _, g := range concession.move {
			got = append(got, "move "+g.Name)
		}
		slices.Sort(got)
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
