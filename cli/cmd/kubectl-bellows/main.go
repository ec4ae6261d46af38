// Command kubectl-bellows is the kubectl plugin for VMs in a cluster.
package main

import (
	"os"

	"github.com/bellows-vm/bellows/cli/internal/command"
	"github.com/bellows-vm/bellows/cli/internal/kube"
)

func main() { os.Exit(command.Kubectl(&kube.Cluster{Warnings: os.Stderr})) }
