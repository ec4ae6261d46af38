// Command load-probe runs in a guest for the benchmark. It reads a probe.Request from its
// standard input and prints a probe.Result, both as JSON. With the argument
// probe.WatchInit it measures the agent's use of CPU instead, and with probe.ShowAgent its memory.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/bellows-vm/bellows/e2e/bench/internal/probe"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "load-probe:", err)
		os.Exit(1)
	}
}

func watchInit(argument string) error {
	var windows probe.Windows
	if err := json.Unmarshal([]byte(argument), &windows); err != nil {
		return fmt.Errorf("read the windows: %w", err)
	}
	shares, err := windows.WatchAgent(context.Background())
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(shares)
}

func run() error {
	if len(os.Args) == 3 && os.Args[1] == probe.WatchInit {
		return watchInit(os.Args[2])
	}
	if len(os.Args) == 2 && os.Args[1] == probe.ShowAgent {
		status, err := probe.AgentStatus()
		fmt.Printf("%s", status)
		return err
	}
	var request probe.Request
	if err := json.NewDecoder(os.Stdin).Decode(&request); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	result, err := probe.Run(request)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}
