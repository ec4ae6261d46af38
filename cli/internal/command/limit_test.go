package command

import (
	"context"
	"iter"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// unenforcing has one VM, whose host cannot set any new limit.
type unenforcing struct {
	backend.Backend
	vm *v1.VirtualMachine
}

func (b unenforcing) Get(context.Context, string) (*v1.VirtualMachine, error) {
	return b.vm.DeepCopy(), nil
}

func (b unenforcing) Apply(_ context.Context, _ string, how backend.Change) (*v1.VirtualMachine, error) {
	b.vm.Generation++
	err := how.Apply(b.vm)
	return b.vm.DeepCopy(), err
}

func (b unenforcing) Watch(context.Context, string) iter.Seq2[*v1.VirtualMachine, error] {
	return func(yield func(*v1.VirtualMachine, error) bool) {
		for age, message := range []string{"an earlier failure", "there is no ifb"} {
			b.vm.Status.Conditions = []metav1.Condition{{
				Type: v1.ConditionIOLimitsNotEnforced, Message: message, ObservedGeneration: b.vm.Generation - 1 + int64(age),
			}}
			if !yield(b.vm.DeepCopy(), nil) {
				return
			}
		}
	}
}

func TestLimitsThatCannotBeEnforcedAreReverted(t *testing.T) {
	had := &v1.IOLimits{DiskIOPS: 100}
	vm := &v1.VirtualMachine{
		Spec: v1.VirtualMachineSpec{IOLimits: had}, Status: v1.VirtualMachineStatus{Phase: v1.Running, IOLimits: had},
	}
	cmd := limitCommand(unenforcing{vm: vm})
	cmd.SetArgs([]string{"db", "--disk-iops", "200", "--egress-bandwidth", "1Mi"})
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	err := cmd.Execute()
	if err == nil || !strings.Contains(err.Error(), "there is no ifb") ||
		formatLimits(vm.Spec.IOLimits) != "disks 100 IOPS" {
		t.Errorf("the spec has %q: %v", formatLimits(vm.Spec.IOLimits), err)
	}
}
