package command

import (
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/top"
)

func topCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "top", Short: "Watch what VMs use and are given, their decisions and migrations", Args: cobra.NoArgs,
		Long: `Watch what VMs use and are given, their decisions and migrations.

In the charts, solid is what a VM uses and shaded is the rest of what it has. Memory in use
leaves out the file cache. Watching neither wakes a VM nor keeps it awake. Without a
terminal, top prints one table of plain text.`,
		Example: "  bellows top\n  bellows top -l tier=db --once",
	}
	filter, once := filterFlags(cmd, b), cmd.Flags().Bool("once", false, "print the plain table, also on a terminal")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *once || os.Getenv("TERM") == "dumb" || !term.IsTerminal(int(os.Stdout.Fd())) ||
			!term.IsTerminal(int(os.Stdin.Fd())) {
			return top.Print(cmd.Context(), b, *filter, cmd.OutOrStdout(), func(err error) { warn(cmd, err.Error()) })
		}
		return top.Show(cmd.Context(), b, *filter, cmd.CommandPath(), inCluster(b))
	}
	return cmd
}
