// Package deploy holds the Helm chart, and install.yaml, which is that chart with its
// default values for those who do without Helm.
package deploy

//go:generate go tool controller-gen crd paths=../proto/api/v1 output:crd:dir=chart/api
//go:generate go run ./internal/geninstall chart install.yaml
//go:generate go run ./internal/genreference chart/api ../docs/reference
