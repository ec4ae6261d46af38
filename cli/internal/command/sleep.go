package command

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func suspendCommand(b backend.Backend, ops operations) *cobra.Command {
	cmd := &cobra.Command{
		Use: "suspend NAME", Short: "Suspend a VM to disk until a client connects", Args: oneName,
		Example: "  bellows suspend db\n  bellows suspend db --after-idle 5m", SuggestFor: []string{"sleep"},
	}
	afterIdle := cmd.Flags().Duration("after-idle", 0, "suspend after this much idle time instead of now; 0 is never")
	wait := cmd.Flags().Bool("wait", true, "wait until the VM is suspended")
	return returning(cmd, func(args []string) (*v1.VirtualMachine, error) {
		if !cmd.Flags().Changed("after-idle") {
			return changeSleep(cmd, ops.Suspend, args[0], *wait, "was suspended, and has already resumed")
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

func resumeCommand(ops operations) *cobra.Command {
	cmd := &cobra.Command{
		Use: "resume NAME", Short: "Resume a suspended VM", Args: oneName, Example: "  bellows resume db",
		SuggestFor: []string{"wake"},
	}
	wait := cmd.Flags().Bool("wait", true, "wait until the VM is running")
	return returning(cmd, func(args []string) (*v1.VirtualMachine, error) {
		return changeSleep(cmd, ops.Resume, args[0], *wait, "is running")
	})
}

// changeSleep suspends or resumes a VM. awake describes one that runs afterwards.
func changeSleep(
	cmd *cobra.Command, change func(context.Context, string, backend.SleepOptions) (*v1.VirtualMachine, error),
	name string, wait bool, awake string,
) (*v1.VirtualMachine, error) {
	began := time.Now()
	vm, err := change(cmd.Context(), name, backend.SleepOptions{NoWait: !wait})
	if err != nil || !wait {
		return vm, err
	}
	state := awake
	if vm.Status.Asleep() {
		state = fmt.Sprintf("is suspended, with a snapshot of %s", vm.Status.Sleep.Saved)
	}
	report(cmd, name, "%s (%s)", state, time.Since(began).Round(time.Millisecond))
	return vm, nil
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
