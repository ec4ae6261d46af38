package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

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
		Short: "Create a VM from an image or a manifest, and boot it",
		Long: `Create a VM from an image or a manifest, and boot it.

IMAGE is the name of an image that vm-builder has stored, or any source that vm-builder accepts, such
as a registry reference or oci:DIR. A plain container image is converted first.

Without --detach, run prints the workload's output and exits with its exit code; Ctrl-C stops
the VM. The VM and its disk are kept until bellows rm, unless it never started.

Each VOLUME of the image that no disk of the VM covers gets a named volume. That volume survives
bellows rm, and the next VM with the same name reuses it.`,
		Example: "  bellows run my-postgres --cpus 1:4 --memory 512Mi:4Gi -p 5432\n  bellows run -f vm.yaml --detach",
	}
	cmd.ValidArgsFunction = completeImages(host)
	var options runOptions
	options.register(cmd)
	detach := cmd.Flags().BoolP("detach", "d", false, "return once the workload has started")
	remove := cmd.Flags().Bool("rm", false, "delete the VM when it exits, including the data of the image's VOLUMEs")
	ready := newReadyFlags(cmd, "return once the VM is ready; implies --detach")
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		*detach = *detach || *ready.wait
		if output.structured() && !*detach {
			return usageError("--output needs --detach or --wait: without them, run prints the workload's output")
		}
		if *detach && *remove {
			return usageError("--rm cannot be used with --detach: run must keep running to remove the VM")
		}
		records, err := options.records(cmd, args)
		if err != nil {
			return err
		}
		if *detach {
			vms, err := runDetached(cmd, host, records, &options.sources)
			for i := 0; err == nil && i < len(vms); i++ {
				vms[i], err = ready.await(cmd, host, vms[i])
			}
			if err != nil {
				return err
			}
			return emitEach(cmd, len(vms), vms)
		}
		if len(records) > 1 {
			return usageError("the manifest has %d VMs: run them with --detach", len(records))
		}
		records[0].DisposableRoot = *remove
		attached := *host
		attached.Foreground = true
		created, vm, err := create(cmd, &attached, records[0], &options.sources, false)
		if err != nil {
			return err
		}
		reportStarted(cmd.ErrOrStderr(), cmd, vm)
		return foreground(cmd, created.Host, vm.Name, *remove)
	}
	return cmd
}

// runDetached starts all the VMs. If one fails, it removes the others.
func runDetached(
	cmd *cobra.Command, host *local.Host, records []store.Record, sources *manifest.File,
) (vms []*v1.VirtualMachine, err error) {
	var started []local.Created
	for _, record := range records {
		created, vm, err := create(cmd, host, record, sources, true)
		if err != nil {
			for _, c := range started {
				rollBack(cmd, c)
			}
			return nil, err
		}
		started, vms = append(started, created), append(vms, vm)
		reportStarted(textOut(cmd), cmd, vm)
	}
	return vms, nil
}

// rollBack removes a VM that has started. It keeps the volumes, because clients may have written to them.
func rollBack(cmd *cobra.Command, c local.Created) {
	ctx := context.WithoutCancel(cmd.Context())
	stopErr := c.Stop(ctx, c.Name, false)
	kept, err := c.Remove(ctx, c.Name, local.RemoveOptions{})
	if err != nil {
		warn(cmd, cmp.Or(stopErr, err).Error())
		return
	}
	notify(cmd, c.Name, "removed, because another VM of the manifest did not start")
	reportKept(cmd, c.Name, kept)
}

// create creates a VM and waits for its workload to start. On failure it removes the VM.
func create(
	cmd *cobra.Command, host *local.Host, record store.Record, sources *manifest.File, detach bool,
) (local.Created, *v1.VirtualMachine, error) {
	created, err := host.Create(cmd.Context(), record, sources, cmd.ErrOrStderr())
	if err != nil {
		return created, nil, err
	}
	vm, err := awaitStart(cmd, created.Host, created.Name, detach)
	if err != nil && !errors.Is(err, backend.ErrReplaced) {
		if err := created.Discard(context.WithoutCancel(cmd.Context())); err != nil {
			warn(cmd, err.Error())
		}
	}
	return created, vm, err
}

// awaitStart waits until a VM's workload has started; it may have exited again by then. In the foreground it returns as
// soon as the image's init commands run, so that the user sees their output.
func awaitStart(cmd *cobra.Command, host local.Host, name string, detached bool) (*v1.VirtualMachine, error) {
	warned := false
	for vm, err := range host.Watch(cmd.Context(), name) {
		warned = warned || err == nil && warnOfEmulation(cmd, vm)
		if err == nil && detached && vm.Status.Reason() == v1.ReasonInitializing {
			continue
		}
		if err != nil || vm.Status.Phase.Live() || vm.Status.StartTime != nil {
			return vm, err
		}
		if vm.Status.Phase.Ended() {
			return nil, vmFailure(vm, "VM %q did not start: %s", name, format.Availability(vm))
		}
	}
	return nil, errVMDeleted
}

func warnOfEmulation(cmd *cobra.Command, vm *v1.VirtualMachine) (warned bool) {
	if m := vm.Status.Machine; m == nil || m.Accelerator == "kvm" || !*cmp.Or(vm.Spec.EnableAcceleration, new(true)) {
		return false
	}
	warnf(cmd, "VM %q runs without KVM: emulation is many times slower and is not a security boundary; "+
		"run %s doctor to see why", vm.Name, cmd.Root().DisplayName())
	return true
}

func reportStarted(out io.Writer, cmd *cobra.Command, vm *v1.VirtualMachine) {
	if !vm.Status.Phase.Live() {
		fmt.Fprintf(out, "%s: started\n", vm.Name)
		return
	}
	warnOfConditions(cmd, vm)
	line := fmt.Sprintf("%s: running with %s and %s", vm.Name, format.CPUs(vm.Status.CPUs), vm.Status.MemorySize)
	if vm.Status.Asleep() {
		line = vm.Name + ": sleeping until a client connects"
	}
	if published := formatPorts(vm, vm.Status.Published == nil); published != "" {
		line += ", on " + published
	}
	fmt.Fprintln(out, line)
}

// foreground prints a VM's output until it exits, and stops it on Ctrl-C.
func foreground(cmd *cobra.Command, host local.Host, name string, remove bool) error {
	ctx := context.WithoutCancel(cmd.Context())
	// Caught from here on, so that a second Ctrl-C does not leave the VM behind.
	interrupts := make(chan os.Signal, 2)
	signal.Notify(interrupts, os.Interrupt)
	defer context.AfterFunc(cmd.Context(), func() {
		notify(cmd, name, "stopping; press Ctrl-C again to power off")
		go host.Stop(ctx, name, false) //nolint:errcheck // The VM's status tells how it ended.
		<-interrupts
		<-interrupts
		_ = host.Stop(ctx, name, true)
	})()
	// If the reader exits, as in a pipe into head, stop the VM instead of dying of SIGPIPE.
	signal.Ignore(syscall.SIGPIPE)
	logErr := host.Logs(ctx, name, cmd.OutOrStdout(), backend.LogOptions{Follow: true})
	if logErr != nil && !errors.Is(logErr, store.ErrLogGap) {
		_ = host.Stop(ctx, name, false)
	}
	vm, err := host.Get(ctx, name)
	if err == nil && remove {
		_, err = host.Remove(ctx, name, local.RemoveOptions{})
	}
	if err != nil {
		return err
	}
	if lost := condition(vm, supervisor.ConditionOutputLost); lost != nil {
		logErr = errors.New(lost.Message)
	}
	switch reason := vm.Status.Reason(); {
	case logErr != nil && !errors.Is(logErr, syscall.EPIPE):
		return vmFailure(vm, "the output of VM %q is incomplete: %v", name, logErr)
	case reason == runnerapi.ReasonWorkloadFailed || vm.Status.Phase == v1.Succeeded:
		return exitError{code: exitCode(vm)}
	default:
		return vmFailure(vm, "VM %q failed: %s", name, format.Availability(vm))
	}
}

// vmFailure exits with the workload's code, or with 1 if that is zero.
func vmFailure(vm *v1.VirtualMachine, format string, args ...any) error {
	return exitError{max(exitCode(vm), exitFailure), fmt.Sprintf(format, args...)}
}

func exitCode(vm *v1.VirtualMachine) int {
	return int(*cmp.Or(vm.Status.ExitCode, new(int32)))
}
