package command

import (
	"context"
	"iter"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// drowsy has one VM, which falls asleep before it acts on a new size.
type drowsy struct {
	Backend
	vm *v1.VirtualMachine
}

func (d drowsy) Get(context.Context, string) (*v1.VirtualMachine, error) { return d.vm.DeepCopy(), nil }

func (d drowsy) Scale(_ context.Context, _ string, _ v1.CPU, slots int32) (*v1.VirtualMachine, error) {
	d.vm.Generation++
	d.vm.Spec.Guest.MemorySlots.Use = slots
	return d.vm.DeepCopy(), nil
}

func (d drowsy) Watch(context.Context, string) iter.Seq2[*v1.VirtualMachine, error] {
	return func(yield func(*v1.VirtualMachine, error) bool) {
		d.vm.Status.Phase, d.vm.Status.Sleep = v1.Sleeping, &v1.SleepStatus{Since: new(metav1.Now())}
		yield(d.vm, nil)
	}
}

func TestScaleDoesNotWaitForAVMThatFallsAsleep(t *testing.T) {
	vm := &v1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Status: v1.VirtualMachineStatus{Phase: v1.Running}}
	vm.Spec.Guest.MemorySlots = v1.MemorySlots{Min: 1, Use: 1, Max: 4}
	vm.Default()
	var out strings.Builder
	cmd := scaleCommand(drowsy{vm: vm})
	cmd.SetArgs([]string{"db", "--memory", "2Gi"})
	cmd.SetOut(&out)
	if err := cmd.ExecuteContext(t.Context()); err != nil || out.String() != "db: asked for 1 CPU and 2Gi\n" {
		t.Errorf("it printed %q, and ended with %v", &out, err)
	}
}
