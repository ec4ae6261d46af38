package command

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/internal/version"
)

const versionTimeout = 5 * time.Second

func versionCommand(p Program) *cobra.Command {
	cmd := offline(&cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs, Example: "  bellows version",
	})
	cluster, askCluster := p.backend.(ClusterBackend)
	var clientOnly bool
	if askCluster {
		cmd.Short = "Print the versions of this plugin and of the cluster's controller"
		cmd.Flags().BoolVar(&clientOnly, "client", false, "do not ask the cluster")
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		fmt.Fprintf(cmd.OutOrStdout(), "%s %s (%s, %s/%s)\n",
			p.Root.DisplayName(), version.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		if !askCluster || clientOnly {
			return nil
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), versionTimeout)
		defer cancel()
		var images []string
		err := p.connect()
		if err == nil {
			images, err = cluster.ControllerImages(ctx)
		}
		if err != nil {
			warn(cmd, "the controller's version is not known: "+err.Error())
		}
		for _, image := range images {
			fmt.Fprintln(cmd.OutOrStdout(), "controller", image)
		}
		return nil
	}
	return cmd
}
