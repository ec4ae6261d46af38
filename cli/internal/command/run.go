package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/cli/internal/local"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/manifest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func runCommand(host *local.Host) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run (IMAGE [-- ARGS...] | -f FILE)",
		Short: "Make a VM from an image or a manifest, and boot it",
		Long: `Make a VM from an image or a manifest, and boot it.

IMAGE is a name that vm-builder has stored, or any of its sources, such as a registry
reference or oci:DIR. A plain container image is converted on the way.

Without --detach, run prints the workload's output and exits with its code; Ctrl-C stops
the VM. The VM and its disk are kept until bellows rm, unless it never started.

Each VOLUME of the image that is on no disk of the VM gets a volume. That outlives bellows rm,
and the next VM of the same name has it.`,
		Example: "  bellows run my-postgres --cpus 1:4 --memory 512Mi:4Gi -p 5432\n  bellows run -f vm.yaml --detach",
	}
	cmd.ValidArgsFunction = completeImages(host)
	var options runOptions
	options.register(cmd)
	detach := cmd.Flags().BoolP("detach", "d", false, "return once the workload has started")
	remove := cmd.Flags().Bool("rm", false, "delete the VM when it ends, and with it the data of the image's VOLUMEs")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *detach && *remove {
			return usageError("--rm does not go with --detach, as run must stay to remove the VM: leave one out")
		}
		records, err := options.records(cmd, args)
		if err != nil {
			return err
		}
		if *detach {
			return runDetached(cmd, host, records, &options.sources)
		}
		if len(records) > 1 {
			return usageError("the manifest has %d VMs: run them with --detach", len(records))
		}
		records[0].DisposableRoot = *remove
		created, vm, err := create(cmd, host, records[0], &options.sources, false)
		if err != nil {
			return err
		}
		announce(cmd.ErrOrStderr(), cmd, vm)
		return foreground(cmd, created.Host, vm.Name, *remove)
	}
	return cmd
}

// runDetached starts all the VMs, or leaves none.
func runDetached(cmd *cobra.Command, host *local.Host, records []store.Record, sources *manifest.File) error {
	var started []local.Created
	for _, record := range records {
		created, vm, err := create(cmd, host, record, sources, true)
		if err != nil {
			for _, c := range started {
				takeBack(cmd, c)
			}
			return err
		}
		started = append(started, created)
		announce(cmd.OutOrStdout(), cmd, vm)
	}
	return nil
}

// takeBack removes a VM that has started. Clients may have written to its volumes, which stay.
func takeBack(cmd *cobra.Command, c local.Created) {
	ctx := context.WithoutCancel(cmd.Context())
	stopErr := c.Stop(ctx, c.Name, false)
	kept, err := c.Remove(ctx, c.Name, local.Removal{})
	if err != nil {
		warn(cmd, cmp.Or(stopErr, err).Error())
		return
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s: removed, as another VM of the manifest did not start\n", c.Name)
	reportKept(cmd, c.Name, kept)
}

// create returns a VM whose workload has started, or leaves none.
func create(
	cmd *cobra.Command, host *local.Host, record store.Record, sources *manifest.File, detach bool,
) (local.Created, *v1.VirtualMachine, error) {
	created, err := host.Create(cmd.Context(), record, sources, cmd.ErrOrStderr())
	if err != nil {
		return created, nil, err
	}
	vm, err := awaitStart(cmd, created.Host, created.Name, detach)
	if err != nil && !errors.Is(err, backend.ErrReplaced) {
		left := created.Discard(context.WithoutCancel(cmd.Context()))
		if left != nil {
			warn(cmd, left.Error())
		}
	}
	return created, vm, err
}

// awaitStart waits until a VM's workload has started. It may have ended again by then.
// Unless detached, the image's first commands count, so that their output is seen.
func awaitStart(cmd *cobra.Command, host local.Host, name string, detached bool) (*v1.VirtualMachine, error) {
	warnOfEmulation := sync.OnceFunc(func() {
		warn(cmd, fmt.Sprintf("VM %q runs without KVM: it is emulated, which is many times slower and does not confine it; "+
			"bellows doctor says why", name))
	})
	for vm, err := range host.Watch(cmd.Context(), name) {
		if err == nil && vm.Status.Machine != nil && vm.Status.Machine.Accelerator != "kvm" && *vm.Spec.EnableAcceleration {
			warnOfEmulation()
		}
		if err == nil && detached && vm.Status.Reason() == v1.ReasonInitializing {
			continue
		}
		if err != nil || vm.Status.Phase.Live() || vm.Status.StartTime != nil {
			return vm, err
		}
		if vm.Status.Phase.Ended() {
			return nil, exitError{max(exitCode(vm), exitFailure),
				fmt.Sprintf("VM %q did not start: %s", name, format.Availability(vm))}
		}
	}
	return nil, errors.New("the VM has gone")
}

func announce(out io.Writer, cmd *cobra.Command, vm *v1.VirtualMachine) {
	if !vm.Status.Phase.Live() {
		fmt.Fprintf(out, "%s: started\n", vm.Name)
		return
	}
	warnOfConditions(cmd, vm)
	line := fmt.Sprintf("%s: running with %s and %s", vm.Name, format.CPUs(vm.Status.CPUs), vm.Status.MemorySize)
	if vm.Status.Asleep() {
		line = vm.Name + ": asleep until a client connects"
	}
	if published := ports(vm); published != "" {
		line += ", on " + published
	}
	fmt.Fprintln(out, line)
}

// foreground prints a VM's output until it ends, and stops it on Ctrl-C.
func foreground(cmd *cobra.Command, host local.Host, name string, remove bool) error {
	ctx := context.WithoutCancel(cmd.Context())
	// Caught from here on, so that a second Ctrl-C does not leave the VM behind.
	interrupts := make(chan os.Signal, 2)
	signal.Notify(interrupts, os.Interrupt)
	defer context.AfterFunc(cmd.Context(), func() {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s: stopping; Ctrl-C again cuts the power\n", name)
		go host.Stop(ctx, name, false) //nolint:errcheck // The VM's status tells how it ended.
		<-interrupts
		<-interrupts
		_ = host.Stop(ctx, name, true)
	})()
	// Losing the reader, as to a pipe into head, is a reason to stop the VM and not to vanish.
	signal.Ignore(syscall.SIGPIPE)
	unprinted := host.Logs(ctx, name, cmd.OutOrStdout(), true)
	if unprinted != nil && !errors.Is(unprinted, store.ErrLogGap) {
		_ = host.Stop(ctx, name, false)
	}
	vm, err := host.Get(ctx, name)
	if err == nil && remove {
		_, err = host.Remove(ctx, name, local.Removal{})
	}
	if err != nil {
		return err
	}
	if lost := meta.FindStatusCondition(vm.Status.Conditions, supervisor.ConditionOutputLost); lost != nil {
		unprinted = errors.New(lost.Message)
	}
	switch reason := vm.Status.Reason(); {
	case unprinted != nil && !errors.Is(unprinted, syscall.EPIPE):
		return exitError{max(exitCode(vm), exitFailure),
			fmt.Sprintf("the output of VM %q is incomplete: %v", name, unprinted)}
	case reason == runnerapi.ReasonWorkloadFailed || vm.Status.Phase == v1.Succeeded:
		return exitError{code: exitCode(vm)}
	default:
		return exitError{max(exitCode(vm), exitFailure), fmt.Sprintf("VM %q failed: %s", name, format.Availability(vm))}
	}
}

func exitCode(vm *v1.VirtualMachine) int {
	if vm.Status.ExitCode == nil {
		return 0
	}
	return int(*vm.Status.ExitCode)
}
