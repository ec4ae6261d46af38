// Command kubectl-bellows is the kubectl plugin for VMs in a cluster.
package main

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/command"
	"github.com/bellows-vm/bellows/cli/internal/kube"
)

func main() {
	args := os.Args[1:]
	// kubectl completes a plugin's words by running it under this name.
	if filepath.Base(os.Args[0]) == "kubectl_complete-bellows" {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	os.Exit(command.Kubectl(&kube.Cluster{Warnings: os.Stderr}).Run(args))
}
