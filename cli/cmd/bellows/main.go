// Command bellows runs VMs on one host.
package main

import (
	"os"

	"github.com/bellows-vm/bellows/cli/internal/command"
)

func main() { os.Exit(command.Bellows().Run(os.Args[1:])) }
