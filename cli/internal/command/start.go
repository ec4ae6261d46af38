package command

import (
	"context"
	"errors"
	"fmt"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/local"
	"github.com/bellows-vm/bellows/cli/internal/store"
)

func startCommand(host *local.Host) *cobra.Command {
	return bootCommand(host, false, &cobra.Command{
		Use: "start NAME...", Short: "Boot a stopped VM from its disk",
		Long: `Boot a stopped VM from its disk.

--repair boots it once without its workload, the image's init commands, its readiness probe and its
restart policy, so that exec, console and cp work in a VM that fails at boot. --entrypoint does the
same, and runs a program with the arguments after --. The VM stops when that exits.`,
		Example: "  bellows start db --disk-size 50Gi\n  bellows start db --repair\n" +
			"  bellows start db --entrypoint postgres -- -c ignore_system_indexes=on",
	})
}

func restartCommand(host *local.Host) *cobra.Command {
	return bootCommand(host, true, &cobra.Command{
		Use: "restart NAME...", Short: "Shut a VM down gracefully if it runs, and boot it",
		Example: "  bellows restart db\n  bellows restart db --repair",
	})
}

// startOptions are the flags of start and restart.
type startOptions struct {
	diskSize string
	publish  []string
	repair   *store.Repair
}

func bootCommand(host *local.Host, stopFirst bool, cmd *cobra.Command) *cobra.Command {
	var o startOptions
	flags := cmd.Flags()
	flags.StringVar(&o.diskSize, "disk-size", "", "grow the root disk to this size")
	flags.StringArrayVarP(&o.publish, "publish", "p", nil, publishHelp)
	repair := flags.Bool("repair", false, "this once, run no workload")
	entrypoint := flags.String("entrypoint", "", "this once, run this program in place of the workload")
	notMoved := flags.Bool("assume-not-moved", false,
		"after an unconfirmed migrate --to, boot this copy without asking the other host, which must be gone for good")
	ready := newReadyFlags(cmd, "return once the VM is ready")
	cmd.MarkFlagsMutuallyExclusive("wait", "repair")
	cmd.MarkFlagsMutuallyExclusive("wait", "entrypoint")
	forEach(cmd, func(name string) (*v1.VirtualMachine, error) {
		host := host.PinnedTo(name)
		if *notMoved {
			if err := host.AssumeNotMoved(cmd.Context(), name); err != nil {
				return nil, err
			}
		}
		vm, err := o.start(cmd, host, name, stopFirst)
		if err != nil {
			return nil, err
		}
		reportStarted(textOut(cmd), cmd, vm)
		if o.repair != nil {
			notify(cmd, name, "started for repair; bellows restart %s runs its workload again", name)
		}
		return ready.await(cmd, host, vm)
	})
	startEach := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		dash := cmd.ArgsLenAtDash()
		if dash < 0 {
			dash = len(names)
		}
		switch {
		case *entrypoint != "" && dash == 0:
			return usageError("expected the name of a VM before --")
		case *entrypoint != "":
			names, o.repair = names[:dash], &store.Repair{Command: append([]string{*entrypoint}, names[dash:]...)}
		case dash > 0 && dash < len(names):
			return usageError("the arguments after -- need --entrypoint PROGRAM")
		case *repair || flags.Changed("entrypoint"):
			o.repair = &store.Repair{}
		}
		return startEach(cmd, names)
	}
	return cmd
}

func (o startOptions) start(
	cmd *cobra.Command, host local.Host, name string, stopFirst bool,
) (*v1.VirtualMachine, error) {
	ctx := cmd.Context()
	var change, undo func(*store.Record) error
	if o.diskSize != "" || len(o.publish) > 0 || o.repair != nil {
		change = func(r *store.Record) error {
			undo, r.Repair = undoAmend(*r), o.repair
			return amend(r, o.diskSize, o.publish)
		}
	}
	if stopFirst {
		// A bad flag must not cost the VM its run.
		vm, err := host.Get(ctx, name)
		if err == nil && change != nil {
			err = change(&store.Record{VM: vm})
		}
		if err == nil {
			// Once the VM is asked to stop, a Ctrl-C must not leave it stopped.
			ctx = context.WithoutCancel(ctx)
			err = shutDown(ctx, cmd, host, name)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := host.Start(ctx, name, change, cmd.ErrOrStderr()); err != nil {
		return nil, err
	}
	vm, err := awaitStart(cmd, host, name, true)
	if err != nil && undo != nil && cmd.Context().Err() == nil {
		err = errors.Join(err, host.EditStopped(ctx, name, undo))
	}
	return vm, err
}

// undoAmend returns a function that restores a record's disk size and ports. A disk that has already grown stays usable
// at its larger size.
func undoAmend(before store.Record) func(*store.Record) error {
	spec := before.VM.Spec.DeepCopy()
	return func(r *store.Record) error {
		r.VM.Spec.Guest, r.VM.Spec.Network = spec.Guest, spec.Network
		return nil
	}
}

// amend grows a stopped VM's disk and replaces the publications of the given ports.
func amend(r *store.Record, diskSize string, publish []string) error {
	g := &r.VM.Spec.Guest
	if diskSize != "" {
		size, err := parseDiskSize(diskSize)
		if err != nil {
			return err
		}
		if size.Cmp(g.RootDisk.Size) < 0 {
			return fmt.Errorf("a disk cannot shrink, and this one is already %s", &g.RootDisk.Size)
		}
		g.RootDisk.Size = size
	}
	requested, err := parsePublications(publish)
	if err != nil {
		return err
	}
	local.Publish(r.VM, requested)
	return r.VM.Validate().ToAggregate()
}
