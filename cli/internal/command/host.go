package command

import (
	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/local"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/dirs"
)

// Bellows is the program for one host.
func Bellows() Program {
	host := &local.Host{}
	p := Program{backend: host, connect: func() error { return findHome(host) }, Root: &cobra.Command{
		Use: "bellows", Short: "Run container images as VMs that grow, shrink, migrate and sleep with their connections open",
		Example: "  bellows doctor\n  bellows run postgres:17 --name db -e POSTGRES_PASSWORD=secret " +
			"-p 5432 --detach\n  bellows top",
	}}
	p.add(lifeGroup, runCommand(host), startCommand(host), stopCommand(host), rmCommand(host),
		imageCommand(host), volumeCommand(host))
	p.add(lookGroup, metricsCommand(host))
	p.add(changeGroup, updateCommand(host))
	p.finish()
	p.add(otherGroup, completionCommand(p.Root))
	p.Root.AddCommand(imagesCommand(host), &cobra.Command{
		Use: supervisor.Command, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return supervisor.Main(args[0]) },
	}, offline(&cobra.Command{
		Use: supervisor.TrialCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return supervisor.Trial() },
	}))
	return p
}

func findHome(host *local.Host) (err error) {
	host.Home, err = dirs.Home()
	return err
}
