package render

import "io/fs"

const namespace = "bellows-system"

const header = `# Code generated from the Helm chart. DO NOT EDIT.
apiVersion: v1
kind: Namespace
metadata:
  name: ` + namespace + `
  labels:
    # The node daemon uses the host's network, processes and folders.
    pod-security.kubernetes.io/enforce: privileged
`

// Install returns a chart, with its default values and a namespace, as one file.
func Install(chart fs.FS) ([]byte, error) {
	manifests, err := Chart(chart, namespace)
	return append([]byte(header), manifests...), err
}
