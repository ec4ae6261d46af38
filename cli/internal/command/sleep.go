package command

import (
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func suspendCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "suspend NAME", Short: "Suspend a VM to disk until a client connects", Args: oneName,
		Example: "  bellows suspend db\n  bellows suspend db --after-idle 5m", SuggestFor: []string{"sleep"},
	}
	afterIdle := cmd.Flags().Duration("after-idle", 0, "suspend after this much idle time instead of now; 0 is never")
	wait := cmd.Flags().Bool("wait", true, "wait until the VM is suspended")
	return returning(cmd, func(args []string) (*v1.VirtualMachine, error) {
		if !cmd.Flags().Changed("after-idle") {
			return requestSleepChange(cmd, b, args[0], v1.Suspend, *wait)
		}
		if *afterIdle != 0 && *afterIdle < time.Second {
			return nil, usageError("--after-idle %s is less than 1s", *afterIdle)
		}
		vm, err := b.Apply(cmd.Context(), args[0], backend.SleepChange{AfterIdle: &metav1.Duration{Duration: *afterIdle}})
		if err == nil && *afterIdle == 0 {
			report(cmd, vm.Name, "will not be suspended when idle")
		} else if err == nil {
			report(cmd, vm.Name, "will be suspended after %s idle", *afterIdle)
		}
		return vm, err
	})
}

func resumeCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "resume NAME", Short: "Resume a suspended VM", Args: oneName, Example: "  bellows resume db",
		SuggestFor: []string{"wake"},
	}
	wait := cmd.Flags().Bool("wait", true, "wait until the VM is running")
	return returning(cmd, func(args []string) (*v1.VirtualMachine, error) {
		return requestSleepChange(cmd, b, args[0], v1.Resume, *wait)
	})
}

func requestSleepChange(
	cmd *cobra.Command, b backend.Backend, name string, what v1.SleepRequest, wait bool,
) (*v1.VirtualMachine, error) {
	ctx, began := cmd.Context(), time.Now()
	if _, err := liveVM(ctx, b, name); err != nil {
		return nil, err
	}
	vm, err := b.Apply(ctx, name, backend.SleepChange{Request: what, RequestID: rand.Text()[:8]})
	if err != nil || !wait {
		return vm, err
	}
	vm, err = awaitRequest(cmd, b, vm)
	if err != nil {
		return nil, err
	}
	state := "is running"
	switch failure := condition(vm, v1.ConditionSleepFailed); {
	case vm.Status.Asleep():
		state = fmt.Sprintf("is suspended, with a snapshot of %s", vm.Status.Sleep.Saved)
	case what == v1.Suspend && failure != nil:
		return nil, fmt.Errorf("VM %q: %s", name, failure.Message)
	case what == v1.Suspend:
		state = "was suspended, and has already resumed"
	case failure != nil && failure.Reason == runnerapi.ReasonStateDamaged:
		warn(cmd, failure.Message)
	}
	report(cmd, name, "%s (%s)", state, time.Since(began).Round(time.Millisecond))
	return vm, nil
}

// awaitRequest waits until a VM has acted on the suspend or resume request in requested.
func awaitRequest(cmd *cobra.Command, b backend.Backend, requested *v1.VirtualMachine) (*v1.VirtualMachine, error) {
	var once sync.Once
	notifyOnce := func(why string) { once.Do(func() { notify(cmd, requested.Name, "waiting: %s", why) }) }
	token, resuming := requested.Spec.Sleep.Token(), requested.Spec.Sleep.Request == v1.Resume
	for vm, err := range watchVM(cmd.Context(), b, requested) {
		if err != nil {
			return nil, err
		}
		s := &vm.Status
		pending, failure := condition(vm, v1.ConditionResizePending), condition(vm, v1.ConditionSleepFailed)
		switch {
		case s.Phase.Ended():
			return nil, notRunning(vm)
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
	return nil, errVMDeleted
}

// describeSleep describes whether a VM is suspended, and its idle timeout.
func describeSleep(vm *v1.VirtualMachine) string {
	var parts []string
	if vm.Status.Asleep() {
		s := vm.Status.Sleep
		parts = append(parts, "sleeping for "+duration.HumanDuration(time.Since(s.Since.Time)))
		if s.WakeSize != nil {
			parts = append(parts, fmt.Sprintf("%s saved; wakes with %s and %s",
				s.Saved, format.CPUs(s.WakeSize.CPUs), &s.WakeSize.Memory))
		}
		if s.Reserved != nil {
			parts = append(parts, fmt.Sprintf("%s and %s reserved", format.CPUs(s.Reserved.CPUs), &s.Reserved.Memory))
		}
		if s.Waking != "" {
			parts = append(parts, "waking because "+s.Waking)
		}
	}
	if s := vm.Spec.Sleep; s != nil && s.AfterIdle != nil {
		parts = append(parts, fmt.Sprintf("will be suspended after %s idle", s.AfterIdle.Duration))
	}
	return strings.Join(parts, "; ")
}
