package render

import (
	"bytes"
	"io/fs"
)

const namespace = "bellows-system"

const (
	generated = "# Code generated from the Helm chart. DO NOT EDIT.\n"

	crdsHeader = generated + `# Deleting these deletes every VM.
apiVersion: v1
kind: Namespace
metadata:
  name: ` + namespace + `
  labels:
    # The node daemon uses the host's network, processes and directories.
    pod-security.kubernetes.io/enforce: privileged
`
	installHeader = generated + "# Apply crds.yaml first. Deleting these leaves every VM running.\n"

	// crdsTemplate renders the CRDs, and nothing else.
	crdsTemplate = "templates/api.yaml"
)

// Install returns a chart with its default values as two files, by name. What must outlast an
// uninstall is in crds.yaml: the CRDs, and the namespace, which has the authority and the overlay's leases.
func Install(chart fs.FS) (map[string][]byte, error) {
	manifests, err := Chart(chart, namespace)
	if err != nil {
		return nil, err
	}
	crds, rest := bytes.NewBufferString(crdsHeader), bytes.NewBufferString(installHeader)
	for _, m := range manifests {
		if m.Template == crdsTemplate {
			crds.WriteString(m.Text)
		} else {
			rest.WriteString(m.Text)
		}
	}
	return map[string][]byte{"crds.yaml": crds.Bytes(), "install.yaml": rest.Bytes()}, nil
}
