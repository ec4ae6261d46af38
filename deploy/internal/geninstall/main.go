// Command geninstall writes the chart, with its default values and a namespace, as one file.
//
//	geninstall CHART OUT.yaml
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/bellows-vm/bellows/deploy/internal/render"
	"github.com/bellows-vm/bellows/internal/atomicfile"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "geninstall:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: geninstall CHART OUT.yaml")
	}
	manifests, err := render.Install(os.DirFS(args[0]))
	if err != nil {
		return err
	}
	return atomicfile.Write(args[1], manifests, 0o644)
}
