package translate

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestStatusHasTheLimitsInForceOrWhyNot(t *testing.T) {
	spec := &v1.IOLimits{EgressBandwidth: new(resource.MustParse("100M"))}
	asked, failure := RunnerLimits(spec), &runnerapi.Problem{Reason: "Refused"}
	for name, c := range map[string]struct {
		spec        *v1.IOLimits
		enforcement *runnerapi.IOLimitsStatus
		want        string
	}{
		"in force":                        {spec, &runnerapi.IOLimitsStatus{Requested: asked, Applied: asked}, "100M"},
		"refused":                         {spec, &runnerapi.IOLimitsStatus{Requested: asked, Failure: failure}, "Refused"},
		"a failure of an earlier spec":    {nil, &runnerapi.IOLimitsStatus{Requested: asked, Failure: failure}, ""},
		"an earlier release":              {spec, nil, v1.ReasonRunnerTooOld},
		"an earlier release, with no use": {nil, nil, ""},
	} {
		vm, got := &v1.VirtualMachine{Spec: v1.VirtualMachineSpec{IOLimits: c.spec}}, ""
		limitsStatus(vm, c.enforcement, metav1.Now())
		if l := vm.Status.IOLimits; l != nil {
			got = fmt.Sprint(l.EgressBandwidth)
		}
		if condition := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionIOLimitsNotEnforced); condition != nil {
			got += condition.Reason
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
