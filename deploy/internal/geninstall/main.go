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

const namespace = "bellows-system"

const header = `# Code generated from the Helm chart by make generate. DO NOT EDIT.
apiVersion: v1
kind: Namespace
metadata:
  name: ` + namespace + `
  labels:
    # The node daemon uses the host's network, processes and folders.
    pod-security.kubernetes.io/enforce: privileged
`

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
	manifests, err := render.Chart(os.DirFS(args[0]), namespace)
	if err != nil {
		return err
	}
	return atomicfile.Write(args[1], append([]byte(header), manifests...), 0o644)
}
