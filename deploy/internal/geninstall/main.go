// Command geninstall writes the chart, with its default values and a namespace, as crds.yaml and install.yaml.
//
//	geninstall CHART DIR
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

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
		return errors.New("usage: geninstall CHART DIR")
	}
	files, err := render.Install(os.DirFS(args[0]))
	for name, manifests := range files {
		err = errors.Join(err, atomicfile.Write(filepath.Join(args[1], name), manifests, 0o644))
	}
	return err
}
