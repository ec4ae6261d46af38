// Command load-probe runs in a guest for the benchmark. It reads a probe.Request from its
// standard input and prints a probe.Result, both as JSON.
package main

import (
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

func run() error {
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
