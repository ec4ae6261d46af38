package command

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func (c snapshotCommands) branch() *cobra.Command {
	cmd := &cobra.Command{
		Use: "branch VM_OR_SNAPSHOT NEW", Short: "Start an independent copy of a VM or of a snapshot",
		Long: `Start an independent copy of a VM or of a snapshot, and return once its workload runs.

The copy has its own name, volumes and ports, and none of the original's connections. With memory,
its processes go on from where the original's were, and hold the same secrets. If a VM and a
snapshot have the same name, write vm/NAME or snapshot/NAME.`,
		Args:    twoArgs("a VM or a snapshot, and a name for the copy", 0),
		Example: "  bellows branch db dev\n  bellows branch snapshot/before-upgrade trial",

		ValidArgsFunction: completeArgs(c.sourceNames),
	}
	var r backend.BranchRequest
	c.keptInFlag(cmd, &r.Repository)
	start := c.startFlags(cmd, &r.DisksOnly, &r.Publish)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		r.Name = args[1]
		r.From, err = parseSource(args[0])
		if err != nil {
			return err
		}
		return start(func() (*v1.VirtualMachine, error) { return withProgress(cmd, c.snapshots.Branch, r) })
	}
	return cmd
}

func parseSource(text string) (backend.Source, error) {
	switch kind, name, found := strings.Cut(text, "/"); {
	case !found:
		return backend.Source{Name: text}, nil
	case kind == "vm":
		return backend.Source{Name: name, Kind: v1.KindVirtualMachine}, nil
	case kind == "snapshot" || kind == "vmsnap":
		return backend.Source{Name: name, Kind: v1.KindVirtualMachineSnapshot}, nil
	default:
		return backend.Source{}, usageError("%q: expected NAME, vm/NAME or snapshot/NAME", text)
	}
}

// startFlags registers the flags of a command that starts a VM from a snapshot. Its result parses them, calls start,
// and prints the VM.
func (c snapshotCommands) startFlags(
	cmd *cobra.Command, disksOnly *bool, publish *[]v1.Publication,
) func(start func() (*v1.VirtualMachine, error)) error {
	cmd.Flags().BoolVar(disksOnly, "disks-only", false, "boot from the disks, instead of resuming the memory")
	var ports []string
	if !inCluster(c.backend) {
		cmd.Flags().StringArrayVarP(&ports, "publish", "p", nil, publishHelp)
	}
	output := outputFlag(cmd)
	return func(start func() (*v1.VirtualMachine, error)) (err error) {
		*publish, err = parsePublications(ports)
		if err != nil {
			return err
		}
		vm, err := start()
		if err != nil {
			return err
		}
		warnOfEmulation(cmd, vm)
		if output.structured() {
			return output.print(cmd.OutOrStdout(), vm)
		}
		reportStarted(cmd.OutOrStdout(), cmd, vm)
		return nil
	}
}
