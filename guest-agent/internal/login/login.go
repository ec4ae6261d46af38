// Package login is what an SSH server does inside its host: the subcommands that package
// guestcmd names. Each runs as a process of its own, with the user's rights.
package login

import (
	"fmt"

	"github.com/bellows-vm/bellows/internal/guestcmd"
)

// Run carries out a subcommand.
func Run(name string, args []string) error {
	switch {
	case name == guestcmd.Login && len(args) <= 1:
		return shell(args)
	case name == guestcmd.SFTP && len(args) == 0:
		return serveFiles()
	case name == guestcmd.Connect && len(args) == 1:
		return connect(args[0])
	case name == guestcmd.Signal && len(args) == 2:
		return signal(args[0], args[1])
	default:
		return fmt.Errorf("there is no subcommand %q with %d arguments", name, len(args))
	}
}
