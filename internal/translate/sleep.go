package translate

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func sleepSpec(s *v1.Sleep) (spec runnerapi.SleepSpec) {
	if s == nil {
		return spec
	}
	spec.RequestToken, spec.Suspend = s.Token(), s.Request == v1.Suspend
	if s.AfterIdle != nil {
		spec.AfterIdle, spec.IdleCPU = units.ToMillis(s.AfterIdle.Duration), cmp.Or(s.IdleCPU, v1.DefaultIdleCPU).Milli()
	}
	return spec
}

// sleepStatus is for a VM that is live.
func sleepStatus(vm *v1.VirtualMachine, o runnerapi.Observed, now metav1.Time) {
	var failure *runnerapi.Problem
	switch s := o.Sleep; {
	case s == nil:
		vm.Status.Sleep = nil
	case !s.Since.IsZero():
		vm.Status.Sleep = &v1.SleepStatus{
			Request: s.RequestToken, Since: new(metav1.NewTime(s.Since.Truncate(time.Second))),
			WakeSize: new(APISize(s.WakeSize)),
			Saved:    new(v1.Quantity(s.SnapshotSize.RoundUp(units.MiB))), Waking: s.WakeReason,
		}
		if s.Reserved {
			vm.Status.Sleep.Reserved = new(APISize(s.MinWakeSize))
		}
		vm.Status.Phase, failure = v1.Sleeping, s.Failure
	case s.RequestToken != "":
		vm.Status.Sleep, failure = &v1.SleepStatus{Request: s.RequestToken}, s.Failure
	default:
		vm.Status.Sleep, failure = nil, s.Failure
	}
	Condition(vm, v1.ConditionSleepFailed, failure, now)
}
