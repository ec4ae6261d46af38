package command

import (
	"context"
	"errors"
	"io"
	"iter"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// suspendingBackend has one VM, which is suspended before it acts on a new size.
type suspendingBackend struct {
	backend.Backend
	vm *v1.VirtualMachine
}

func (d suspendingBackend) Get(context.Context, string) (*v1.VirtualMachine, error) {
	return d.vm.DeepCopy(), nil
}

func (d suspendingBackend) Apply(_ context.Context, _ string, c backend.Change) (*v1.VirtualMachine, error) {
	d.vm.Generation++
	err := c.Apply(d.vm)
	return d.vm.DeepCopy(), err
}

func (d suspendingBackend) Watch(context.Context, string) iter.Seq2[*v1.VirtualMachine, error] {
	return func(yield func(*v1.VirtualMachine, error) bool) {
		d.vm.Status.Phase, d.vm.Status.Sleep = v1.Sleeping, &v1.SleepStatus{Since: new(metav1.Now())}
		yield(d.vm, nil)
	}
}

func TestScaleDoesNotWaitForAVMThatIsSuspended(t *testing.T) {
	vm := &v1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Status: v1.VirtualMachineStatus{Phase: v1.Running}}
	vm.Spec.Guest.MemorySlots = v1.MemorySlots{Min: 1, Use: 1, Max: 4}
	vm.Default()
	var out strings.Builder
	cmd := scaleCommand(operationsOn(suspendingBackend{vm: vm}, io.Discard))
	cmd.SetArgs([]string{"db", "--memory", "2Gi"})
	cmd.SetOut(&out)
	if err := cmd.ExecuteContext(t.Context()); err != nil || out.String() != "db: asked for 1 CPU and 2Gi\n" {
		t.Errorf("it printed %q, and ended with %v", &out, err)
	}
}

// fullNodeBackend has one VM, whose node has capacity for it to grow only after some time.
type fullNodeBackend struct {
	suspendingBackend
	reason string
	lasts  time.Duration
}

func (c fullNodeBackend) Watch(ctx context.Context, _ string) iter.Seq2[*v1.VirtualMachine, error] {
	return func(yield func(*v1.VirtualMachine, error) bool) {
		vm := c.vm.DeepCopy()
		if vm.Spec.Guest.MemorySlots.Use > 1 {
			vm.Status.Conditions = []metav1.Condition{{
				Type: v1.ConditionResizePending, Reason: c.reason, ObservedGeneration: vm.Generation,
			}}
			if !yield(vm, nil) {
				return
			}
			select {
			case <-time.After(c.lasts):
			case <-ctx.Done():
				yield(nil, ctx.Err())
				return
			}
		}
		vm.Status.Conditions, vm.Status.ObservedGeneration = nil, vm.Generation
		yield(vm, nil)
	}
}

func TestScaleWaitsForDeferredCapacity(t *testing.T) {
	for b, slots := range map[fullNodeBackend]int32{
		{reason: "Deferred", lasts: 20 * time.Second}: 2, {reason: "Deferred", lasts: time.Minute}: 1,
		{reason: "Infeasible", lasts: time.Second}: 1,
	} {
		synctest.Test(t, func(t *testing.T) {
			b.vm = &v1.VirtualMachine{Status: v1.VirtualMachineStatus{Phase: v1.Running}}
			b.vm.Spec.Guest.MemorySlots = v1.MemorySlots{Min: 1, Use: 1, Max: 4}
			b.vm.Default()
			cmd := scaleCommand(operationsOn(b, io.Discard))
			cmd.SetArgs([]string{"db", "--memory", "2Gi"})
			cmd.SetOut(io.Discard)
			cmd.SetErr(io.Discard)
			err := cmd.ExecuteContext(t.Context())
			if got := b.vm.Spec.Guest.MemorySlots.Use; got != slots ||
				errors.Is(err, backend.ErrNotResized) != (slots == 1) {
				t.Errorf("%s for %s leaves %d slots: %v", b.reason, b.lasts, got, err)
			}
		})
	}
}
