// Package deploy holds the Helm chart, and crds.yaml and install.yaml, which are that chart with its
// default values for those who do without Helm.
package deploy

//go:generate go tool controller-gen crd paths=../proto/api/v1 output:crd:dir=chart/api
//go:generate go run ./internal/generate
