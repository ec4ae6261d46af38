// Package render turns the Helm chart into plain manifests, for users who install without Helm.
package render

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/engine"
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
	crdsTemplate = "api.yaml"
)

// Install renders the chart in dir with its default values, and returns two files by name. crds.yaml has what must
// survive an uninstall: the CRDs, and the namespace, which holds the CA and the overlay's leases.
func Install(dir string) (map[string]string, error) {
	chart, err := loader.LoadDir(dir)
	if err != nil {
		return nil, err
	}
	values, err := util.ToRenderValues(chart, nil, common.ReleaseOptions{Namespace: namespace}, nil)
	if err != nil {
		return nil, err
	}
	// Strict makes a misspelt value an error.
	rendered, err := engine.Engine{Strict: true}.RenderWithContext(context.Background(), chart, values)
	if err != nil {
		return nil, err
	}
	files := map[string]string{"crds.yaml": crdsHeader, "install.yaml": installHeader}
	for _, template := range slices.Sorted(maps.Keys(rendered)) {
		text, file := strings.TrimSpace(rendered[template]), "install.yaml"
		if path.Base(template) == crdsTemplate {
			file = "crds.yaml"
		}
		if text != "" && path.Ext(template) == ".yaml" {
			files[file] += "---\n" + strings.TrimPrefix(text, "---\n") + "\n"
		}
	}
	return files, nil
}
