// Package subcommand holds what the agent's binary does when it is not PID 1: the guest side of SSH, cp and
// port-forward (named in package guestcmd), and NeonVM's guest commands. Each runs as a separate process, with the
// user's privileges.
package subcommand

import (
	"fmt"

	"github.com/bellows-vm/bellows/internal/guestcmd"
)

// Run runs a subcommand of package guestcmd.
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
