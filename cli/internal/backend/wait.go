package backend

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// State is something that a VM can be waited for to be.
type State string

// The states.
const (
	// Ready is the condition Available, which a sleeping VM has too.
	Ready State = "ready"
	// Running means that the workload has started, whatever its readiness probe says.
	Running  State = "running"
	Sleeping State = "sleeping"
	// Stopped means that the VM has ended in any way, and Completed that its workload has exited with code 0.
	Stopped   State = "stopped"
	Completed State = "completed"
)

// States lists every State.
var States = []State{Ready, Running, Sleeping, Stopped, Completed}

// Holds reports whether a VM is in the state.
func (s State) Holds(vm *v1.VirtualMachine) bool {
	switch reason := vm.Status.Reason(); s {
	case Ready:
		return meta.IsStatusConditionTrue(vm.Status.Conditions, v1.ConditionAvailable)
	case Running:
		return Ready.Holds(vm) || reason == v1.ReasonNotReady
	case Sleeping:
		return vm.Status.Asleep()
	case Completed:
		return reason == runnerapi.ReasonCompleted
	default:
		return vm.Status.Phase.Ended()
	}
}

// Goal is what Wait waits for.
type Goal struct {
	State State
	// Timeout is zero for none.
	Timeout time.Duration
	// JustStarted is for a VM that the caller has started. It must stay ready for a moment, since a workload with no probe
	// is ready until it fails. It may complete instead, and restarts from before the wait are not held against it.
	JustStarted bool
}

const (
	// settleTime is how long a workload that may be failing must stay ready.
	settleTime = 3 * time.Second
	// A workload is in a crash loop once it has had loopRestarts, and the next is delayed by loopDelay: the delay grows
	// only while each run is short.
	loopRestarts, loopDelay = 3, 1500 * time.Millisecond
)

// verdict is how a wait ends, unless the VM changes first.
type verdict struct {
	after time.Duration
	// failure is empty for a success.
	failure string
}

func restarts(vm *v1.VirtualMachine) int32 {
	return vm.Status.RestartCount + vm.Status.WorkloadRestartCount
}

// judge returns nil if the wait goes on. first is the VM as the wait found it.
func (g Goal) judge(first, vm *v1.VirtualMachine, now time.Time) *verdict {
	reason := vm.Status.Reason()
	restarting := reason == v1.ReasonRestarting || reason == v1.ReasonWorkloadRestarting
	switch {
	case g.State == Ready && Ready.Holds(vm) && reason != v1.ReasonSleeping && (g.JustStarted || restarts(vm) > 0):
		since := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionAvailable).LastTransitionTime
		return &verdict{after: min(max(since.Add(settleTime).Sub(now), 0), settleTime)}
	case g.State.Holds(vm), g.JustStarted && Completed.Holds(vm):
		return &verdict{}
	case vm.Status.Phase.Ended():
		return &verdict{failure: "it has stopped: " + format.Availability(vm)}
	case reason == v1.ReasonRepairing && (g.State == Ready || g.State == Running):
		return &verdict{failure: format.Availability(vm)}
	case g.State != Stopped && restarting && restarts(vm) >= loopRestarts &&
		(!g.JustStarted || restarts(vm) > restarts(first)):
		return &verdict{loopDelay, fmt.Sprintf("it is in a crash loop, after %d restarts: %s",
			restarts(vm), format.Availability(vm))}
	default:
		return nil
	}
}

// WaitError says why a VM did not reach a state.
type WaitError struct {
	VM    *v1.VirtualMachine
	State State
	Cause string
	// Output is the last lines of the workload's.
	Output []string
}

func (e *WaitError) Error() string {
	text := fmt.Sprintf("VM %q is not %s: %s", e.VM.Name, e.State, e.Cause)
	if len(e.Output) > 0 {
		text += "\nits last output:\n  " + strings.Join(e.Output, "\n  ")
	}
	return text
}

// Wait returns a VM once it has reached a goal. It fails with a WaitError as soon as the VM ends or is in a crash loop.
func Wait(ctx context.Context, b Backend, name string, g Goal) (*v1.VirtualMachine, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	first, err := b.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	changes, failed := follow(ctx, b, name, first.UID)
	var timeout <-chan time.Time
	if g.Timeout > 0 {
		timeout = time.After(g.Timeout)
	}
	fail := func(vm *v1.VirtualMachine, cause string) error {
		return &WaitError{VM: vm, State: g.State, Cause: cause, Output: lastOutput(ctx, b, name)}
	}
	var due <-chan time.Time
	var judged metav1.Condition
	for vm := first; ; {
		v := g.judge(first, vm, time.Now())
		// A change that leaves the condition as it is, such as a resize, does not start the delay again.
		now := *cmp.Or(meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionAvailable), &metav1.Condition{})
		if v == nil {
			due = nil
		} else if due == nil || now != judged {
			due = time.After(v.after)
		}
		judged = now
		next, broken := changes, failed
		if v != nil && v.after == 0 {
			next, broken = nil, nil
		}
		select {
		case vm = <-next:
		case err := <-broken:
			return nil, err
		case <-due:
			if v.failure != "" {
				return nil, fail(vm, v.failure)
			}
			return vm, nil
		case <-timeout:
			if g.State.Holds(vm) {
				return vm, nil
			}
			return nil, fail(vm, fmt.Sprintf("timed out after %s, and %s", g.Timeout, format.Availability(vm)))
		}
	}
}

// follow is Watch as channels. An error comes when there will be no more changes.
func follow(ctx context.Context, b Backend, name string, uid types.UID) (<-chan *v1.VirtualMachine, <-chan error) {
	changes, failed := make(chan *v1.VirtualMachine), make(chan error, 1)
	go func() {
		for vm, err := range b.Watch(ctx, name) {
			if err == nil {
				err = CheckSame(uid, vm)
			}
			if err != nil {
				failed <- cmp.Or(context.Cause(ctx), err)
				return
			}
			select {
			case changes <- vm:
			case <-ctx.Done():
			}
		}
		failed <- cmp.Or(context.Cause(ctx), ErrDeleted)
	}()
	return changes, failed
}

// tail keeps the end of what is written to it.
type tail struct{ data []byte }

func (t *tail) Write(p []byte) (int, error) {
	const most = 4 << 10
	t.data = append(t.data, p...)
	t.data = t.data[max(len(t.data)-most, 0):]
	return len(p), nil
}

// lastOutput returns what it can read of the workload's last lines, without the characters that control a terminal.
func lastOutput(ctx context.Context, b Backend, name string) []string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var end tail
	_ = b.Logs(ctx, name, &end, LogOptions{Tail: new(10)})
	text := bytes.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, end.data)
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// Reached returns the state in which a wait for a VM that has just started has left it.
func Reached(vm *v1.VirtualMachine) State {
	if Completed.Holds(vm) {
		return Completed
	}
	return Ready
}
