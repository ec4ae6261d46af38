package command

import (
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/top"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// selectorValue is the flag value of --selector.
type selectorValue struct{ *backend.Filter }

func (v selectorValue) String() string { return v.Selector().String() }
func (selectorValue) Type() string     { return "labels" }

func (v selectorValue) Set(text string) (err error) {
	v.Labels, err = labels.Parse(text)
	return err
}

func filterFlags(cmd *cobra.Command, b backend.Backend) *backend.Filter {
	f := &backend.Filter{}
	cmd.Flags().VarP(selectorValue{f}, "selector", "l", "only the VMs with these labels, such as tier=db,env!=test")
	if inCluster(b) {
		cmd.Flags().BoolVarP(&f.AllNamespaces, "all-namespaces", "A", false, "the VMs of every namespace")
	}
	return f
}

func lsCommand(b backend.Backend, ops operations) *cobra.Command {
	cmd := &cobra.Command{
		Use: "ls", Aliases: []string{"list", "ps"}, Short: "List the VMs", Args: cobra.NoArgs,
		Example: "  bellows ls -o wide\n  bellows ls -l tier=db --watch",
	}
	output, filter := outputFlag(cmd, asWide, asName), filterFlags(cmd, b)
	watch := cmd.Flags().BoolP("watch", "w", false, "keep watching, and print each VM again when it changes")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		table := &vmTable{out: cmd.OutOrStdout(), format: *output, namespaces: filter.AllNamespaces, cluster: inCluster(b)}
		if *watch {
			for changes, err := range b.WatchList(cmd.Context(), *filter) {
				if err == nil {
					err = table.print(changes...)
				}
				if err != nil {
					return err
				}
			}
			return nil
		}
		vms, err := ops.List(cmd.Context(), *filter)
		if err != nil && len(vms) == 0 {
			return err
		}
		if output.structured() {
			list := v1.VirtualMachineList{
				TypeMeta: v1.TypeMeta(v1.KindVirtualMachine + "List"), Items: append([]v1.VirtualMachine{}, vms...),
			}
			return errors.Join(err, output.print(cmd.OutOrStdout(), list))
		}
		return errors.Join(err, table.print(backend.Cache{}.Replace(vms)...))
	}
	return cmd
}

func topCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "top", Short: "Watch the usage, size, scaling decisions and migrations of VMs", Args: cobra.NoArgs,
		Long: `Watch the usage, size, scaling decisions and migrations of VMs.

In the charts, solid bars are usage and shaded bars are the rest of the VM's size. Memory usage
excludes the page cache. Watching does not wake a VM or keep it awake. Without a terminal, top
prints one plain table.`,
		Example: "  bellows top\n  bellows top -l tier=db --once",
	}
	filter, once := filterFlags(cmd, b), cmd.Flags().Bool("once", false, "print the plain table, also on a terminal")
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *once || output.structured() || os.Getenv("TERM") == "dumb" || !term.IsTerminal(int(os.Stdout.Fd())) ||
			!term.IsTerminal(int(os.Stdin.Fd())) {
			all, err := top.Sample(cmd.Context(), b, *filter, func(err error) { warn(cmd, err.Error()) })
			switch {
			case err != nil && len(all) == 0:
				return err
			case output.structured():
				return errors.Join(err, emit(cmd, listOf(all)))
			default:
				return errors.Join(err, top.Print(cmd.OutOrStdout(), all, filter.AllNamespaces))
			}
		}
		return top.Show(cmd.Context(), b, *filter, cmd.CommandPath(), inCluster(b))
	}
	return cmd
}
