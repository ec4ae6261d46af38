// Command bellows-agent is PID 1 in a Bellows VM.
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/bellows-vm/bellows/guest-agent/internal/agent"
	"github.com/bellows-vm/bellows/guest-agent/internal/process"
	"github.com/bellows-vm/bellows/guest-agent/internal/subcommand"
	"github.com/bellows-vm/bellows/internal/guestcmd"
)

// cannotRun is the exit code that shells use for a command that is not found.
const cannotRun = 127

func main() {
	if os.Args[0] == process.Launcher {
		os.Exit(process.Launch())
	}
	if tool := subcommand.FindNeonVM(os.Args[0]); tool != nil {
		if err := tool(os.Args[1:]); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[0], err)
			os.Exit(1)
		}
		return
	}
	if os.Args[0] == guestcmd.Program && len(os.Args) > 1 {
		if err := subcommand.Run(os.Args[1], os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, "bellows:", err)
			os.Exit(cannotRun)
		}
		return
	}
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "bellows-agent runs only as PID 1 of a VM, started by bellows-runner")
		os.Exit(2)
	}
	log.SetFlags(0)
	log.SetPrefix("bellows-agent: ")
	// The kernel panics when PID 1 exits, and the runner reports that together with this line.
	log.Fatalf("fatal: %v", agent.Run())
}
