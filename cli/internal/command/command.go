// Package command defines the commands of bellows and kubectl bellows: their flags, input validation and output. A
// backend.Backend does the work.
package command

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/internal/version"
)

//go:generate go run ../genreference ../../../docs/reference/cli.md

// oneName validates the arguments of a command that takes one VM.
func oneName(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("expected the name of one VM, got %d arguments", len(args))
	}
	return nil
}

// report prints a command's result for one VM, image or volume.
func report(cmd *cobra.Command, name, format string, args ...any) {
	fmt.Fprintf(textOut(cmd), "%s: %s\n", name, fmt.Sprintf(format, args...))
}

// notes is where progress, side notes and warnings go.
func notes(cmd *cobra.Command) format.Notes { return format.Notes{Writer: cmd.ErrOrStderr()} }

func notify(cmd *cobra.Command, name, format string, args ...any) {
	notes(cmd).Notify(name, format, args...)
}
func warnf(cmd *cobra.Command, format string, args ...any) { notes(cmd).Warnf(format, args...) }
func warn(cmd *cobra.Command, warnings ...string)          { notes(cmd).Warn(warnings...) }

// group returns a command that has only subcommands.
func group(name, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, Example: members[0].Example}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(members...)
	return cmd
}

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
	return returning(cmd, func([]string) (versions, error) {
		v := versions{Version: version.Version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
		fmt.Fprintf(textOut(cmd), "%s %s (%s, %s)\n", p.Root.DisplayName(), v.Version, v.Go, v.Platform)
		if !askCluster || clientOnly {
			return v, nil
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), versionTimeout)
		defer cancel()
		err := p.connect()
		if err == nil {
			v.ControllerImages, err = cluster.ControllerImages(ctx)
		}
		if err != nil {
			warn(cmd, "cannot get the controller's version: "+err.Error())
		}
		for _, image := range v.ControllerImages {
			fmt.Fprintln(textOut(cmd), "controller", image)
		}
		return v, nil
	})
}

type versions struct {
	Version          string   `json:"version"`
	Go               string   `json:"go"`
	Platform         string   `json:"platform"`
	ControllerImages []string `json:"controllerImages,omitempty"`
}
