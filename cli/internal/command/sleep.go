package command

import (
	"crypto/rand"
	"errors"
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
		Use: "suspend NAME", Short: "Put a VM to sleep, until a client connects", Args: oneName,
		Example: "  bellows suspend db\n  bellows suspend db --after-idle 5m",
	}
	afterIdle := cmd.Flags().Duration("after-idle", 0, "not now, but whenever it has been idle for so long; 0 is never")
	wait := cmd.Flags().Bool("wait", true, "wait until it sleeps")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !cmd.Flags().Changed("after-idle") {
			return request(cmd, b, args[0], v1.Suspend, *wait)
		}
		if *afterIdle != 0 && *afterIdle < time.Second {
			return usageError("--after-idle %s is less than 1s", *afterIdle)
		}
		vm, err := b.Apply(cmd.Context(), args[0], backend.SleepChange{AfterIdle: &metav1.Duration{Duration: *afterIdle}})
		if err == nil && *afterIdle == 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: does not sleep by itself\n", vm.Name)
		} else if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: sleeps after %s idle\n", vm.Name, *afterIdle)
		}
		return err
	}
	return cmd
}

func resumeCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "resume NAME", Short: "Wake a VM that sleeps", Args: oneName, Example: "  bellows resume db",
	}
	wait := cmd.Flags().Bool("wait", true, "wait until it runs")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return request(cmd, b, args[0], v1.Resume, *wait) }
	return cmd
}

func request(cmd *cobra.Command, b backend.Backend, name string, what v1.SleepRequest, wait bool) error {
	ctx, began := cmd.Context(), time.Now()
	if _, err := liveVM(ctx, b, name); err != nil {
		return err
	}
	vm, err := b.Apply(ctx, name, backend.SleepChange{Request: what, RequestID: rand.Text()[:8]})
	if err != nil || !wait {
		return err
	}
	vm, err = awaitRequest(cmd, b, vm)
	if err != nil {
		return err
	}
	state := "runs"
	switch failure := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionSleepFailed); {
	case vm.Status.Asleep():
		state = fmt.Sprintf("sleeps, with %s saved", vm.Status.Sleep.Saved)
	case what == v1.Suspend && failure != nil:
		return fmt.Errorf("VM %q was not suspended: %s", name, failure.Message)
	case what == v1.Suspend:
		state = "slept, and has been woken"
	case failure != nil && failure.Reason == runnerapi.ReasonStateDamaged:
		warn(cmd, failure.Message)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s: %s (%s)\n", name, state, time.Since(began).Round(time.Millisecond))
	return nil
}

// awaitRequest waits until a VM has acted on the request that it has in asked.
func awaitRequest(cmd *cobra.Command, b backend.Backend, asked *v1.VirtualMachine) (*v1.VirtualMachine, error) {
	var once sync.Once
	sayWhy := func(why string) {
		once.Do(func() { fmt.Fprintf(cmd.ErrOrStderr(), "%s: waiting, as %s\n", asked.Name, why) })
	}
	token, resuming := asked.Spec.Sleep.Token(), asked.Spec.Sleep.Request == v1.Resume
	for vm, err := range b.Watch(cmd.Context(), asked.Name) {
		if err == nil {
			err = backend.CheckSame(asked.UID, vm)
		}
		if err != nil {
			return nil, err
		}
		s := &vm.Status
		noRoom, failure := meta.FindStatusCondition(s.Conditions,
			v1.ConditionResizePending), meta.FindStatusCondition(s.Conditions, v1.ConditionSleepFailed)
		switch {
		case s.Phase.Ended():
			return nil, notRunning(vm)
		case vm.Spec.Sleep.Token() != token:
			return nil, fmt.Errorf("VM %q has since had another request", vm.Name)
		case !s.Phase.Live():
		case s.Sleep != nil && s.Sleep.Request == token, resuming && !s.Asleep() &&
			vm.Status.ObservedGeneration >= asked.Generation:
			return vm, nil
		case failure != nil && failure.Reason == v1.ReasonRunnerTooOld:
			return vm, nil
		case s.Asleep() && failure != nil:
			sayWhy(failure.Message)
		case s.Asleep() && noRoom != nil:
			sayWhy(noRoom.Message)
		case !meta.IsStatusConditionTrue(s.Conditions, v1.ConditionAvailable):
			sayWhy(format.Availability(vm))
		}
	}
	return nil, errors.New("the VM has gone")
}

// sleep says whether, and when, a VM sleeps.
func sleep(vm *v1.VirtualMachine) string {
	var parts []string
	if s := vm.Status.Sleep; vm.Status.Asleep() {
		parts = append(parts, "asleep for "+duration.HumanDuration(time.Since(s.Since.Time)))
		if s.WakeSize != nil {
			parts = append(parts, fmt.Sprintf("%s saved; wakes with %s and %s",
				s.Saved, format.CPUs(s.WakeSize.CPUs), &s.WakeSize.Memory))
		}
		if s.Reserved != nil {
			parts = append(parts, fmt.Sprintf("%s and %s reserved", format.CPUs(s.Reserved.CPUs), &s.Reserved.Memory))
		}
		if s.Waking != "" {
			parts = append(parts, "waking, as "+s.Waking)
		}
	}
	if s := vm.Spec.Sleep; s != nil && s.AfterIdle != nil {
		parts = append(parts, fmt.Sprintf("sleeps after %s idle", s.AfterIdle.Duration))
	}
	return strings.Join(parts, "; ")
}
