// Package guestcmd names the subcommands of the agent's program that a runner runs through
// exec. They need nothing from the image. After a migration a new runner meets an old
// agent, so these keep their meaning.
package guestcmd

import "net/netip"

// Program is the agent's own, as a process that the agent has just forked sees it. Unlike
// /proc/1/exe, it is open to every user.
const Program = "/proc/self/exe"

// The subcommands.
const (
	// Login [COMMAND] becomes the user's shell, in the user's home.
	Login = "login"
	// SFTP serves SFTP on standard input and output.
	SFTP = "sftp"
	// Connect ADDRESS prints Connected, and then joins standard input and output to a TCP connection.
	Connect = "connect"
	// Signal ID NAME signals the process group of the command that has ID in IDVariable.
	// NAME has no "SIG".
	Signal = "signal"
)

// IDVariable is in the environment of a command that may be signalled.
const IDVariable = "BELLOWS_EXEC_ID"

// Connected is printed once the connection is established.
const Connected = "+"

// TempFileVariable names the temporary file that the SFTP client uploads to. If the client disconnects
// before it has renamed the file, the server removes it.
const TempFileVariable = "BELLOWS_DRAFT"

// GuestAddress is the address of every guest's eth0. Connect uses it instead of loopback, so that
// servers in the guest do not trust the connection as a local one.
var GuestAddress = netip.MustParsePrefix("192.0.0.2/30")
