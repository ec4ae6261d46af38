// Command deps installs the system packages that a make target needs and the host lacks.
//
//	go run ./tools/deps run|demo|test|kernel|cluster...
package main

import (
	"fmt"
	"os"

	"github.com/bellows-vm/bellows/tools/internal/deps"
)

func main() {
	if err := deps.Ensure(deps.System{}, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "deps:", err)
		os.Exit(1)
	}
}
