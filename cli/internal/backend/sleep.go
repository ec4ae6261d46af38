package backend

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// SleepOptions are the options of a suspend or a resume.
type SleepOptions struct {
	// NoWait returns once the request is made.
	NoWait bool
}

// Suspend saves a VM to disk until a client connects. That may have happened by the time it returns.
func (o Operations) Suspend(ctx context.Context, name string, how SleepOptions) (*v1.VirtualMachine, error) {
	vm, err := o.requestSleep(ctx, name, v1.Suspend, how)
	if err != nil || how.NoWait || vm.Status.Asleep() {
		return vm, err
	} else if failure := Condition(vm, v1.ConditionSleepFailed); failure != nil {
		return nil, fmt.Errorf("VM %q: %s", name, failure.Message)
	}
	return vm, nil
}

// Resume wakes a suspended VM.
func (o Operations) Resume(ctx context.Context, name string, how SleepOptions) (*v1.VirtualMachine, error) {
	vm, err := o.requestSleep(ctx, name, v1.Resume, how)
	if err != nil || how.NoWait || vm.Status.Asleep() {
		return vm, err
	}
	if c := Condition(vm, v1.ConditionSleepFailed); c != nil && c.Reason == runnerapi.ReasonStateDamaged {
		o.Notes.Warn(c.Message)
	}
	return vm, nil
}

func (o Operations) requestSleep(
	ctx context.Context, name string, what v1.SleepRequest, how SleepOptions,
) (*v1.VirtualMachine, error) {
	if _, err := LiveVM(ctx, o.Backend, name); err != nil {
		return nil, err
	}
	vm, err := o.Apply(ctx, name, SleepChange{Request: what, RequestID: rand.Text()[:8]})
	if err != nil || how.NoWait {
		return vm, err
	}
	return o.awaitRequest(ctx, vm)
}

// awaitRequest waits until a VM has acted on the suspend or resume request in requested.
func (o Operations) awaitRequest(ctx context.Context, requested *v1.VirtualMachine) (*v1.VirtualMachine, error) {
	var once sync.Once
	notifyOnce := func(why string) { once.Do(func() { o.Notes.Notify(requested.Name, "waiting: %s", why) }) }
	token, resuming := requested.Spec.Sleep.Token(), requested.Spec.Sleep.Request == v1.Resume
	for vm, err := range WatchVM(ctx, o.Backend, requested) {
		if err != nil {
			return nil, err
		}
		s := &vm.Status
		pending, failure := Condition(vm, v1.ConditionResizePending), Condition(vm, v1.ConditionSleepFailed)
		switch {
		case s.Phase.Ended():
			return nil, NotRunning(vm)
		case vm.Spec.Sleep.Token() != token:
			return nil, fmt.Errorf("VM %q received another suspend or resume request while waiting", vm.Name)
		case !s.Phase.Live():
		case s.Sleep != nil && s.Sleep.Request == token, resuming && !s.Asleep() &&
			s.ObservedGeneration >= requested.Generation:
			return vm, nil
		case s.Asleep() && failure != nil:
			notifyOnce(failure.Message)
		case s.Asleep() && pending != nil:
			notifyOnce(pending.Message)
		case !meta.IsStatusConditionTrue(s.Conditions, v1.ConditionAvailable):
			notifyOnce(format.Availability(vm))
		}
	}
	return nil, ErrDeleted
}
