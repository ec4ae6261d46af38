package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	crds "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

// foreign are the fields whose subfields Kubernetes documents.
var foreign = []string{
	"affinity", "nodeAffinity", "tolerations", "podResources", "extraInitContainers", "imagePullSecrets", "conditions",
	"selector", "readinessProbe", "configMap", "secret", "persistentVolumeClaim", "valueFrom", "envFrom",
}

func apiReference(dir string) (string, error) {
	var page strings.Builder
	page.WriteString("# API\n\nThe objects of `vm.neon.tech/v1`, as `kubectl explain` shows them.\n")
	for _, plural := range []string{"virtualmachines", "virtualmachinemigrations", "virtualmachinesnapshots",
		"scalingpolicies", "scalingrecommendations"} {
		var crd crds.CustomResourceDefinition
		data, err := os.ReadFile(filepath.Join(dir, "vm.neon.tech_"+plural+".yaml"))
		if err := errors.Join(err, yaml.Unmarshal(data, &crd)); err != nil {
			return "", err
		}
		schema := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n| Field | Type | Meaning |\n|---|---|---|\n",
			crd.Spec.Names.Kind, oneLine(schema.Description))
		for _, name := range []string{"apiVersion", "kind", "metadata"} {
			delete(schema.Properties, name)
		}
		if err := fields(&page, "", *schema); err != nil {
			return "", fmt.Errorf("%s: %w", crd.Spec.Names.Kind, err)
		}
	}
	return page.String(), nil
}

// fields writes a row for each field. A field without a description is an error.
func fields(page *strings.Builder, prefix string, of crds.JSONSchemaProps) (err error) {
	for _, name := range slices.Sorted(maps.Keys(of.Properties)) {
		field, path := of.Properties[name], prefix+name
		if field.Description == "" {
			err = errors.Join(err, fmt.Errorf("%s has no comment", path))
		}
		fmt.Fprintf(page, "| `%s` | %s | %s |\n", path, typeOf(name, field), oneLine(field.Description))
		if field.Items != nil {
			field, path = *field.Items.Schema, path+"[]"
		}
		if !slices.Contains(foreign, name) && !strings.HasSuffix(path, ".volumeClaimTemplate.spec") && !isSize(field) {
			err = errors.Join(err, fields(page, path+".", field))
		}
	}
	return err
}

// isSize reports whether a field is a Size, whose subfields need no rows.
func isSize(field crds.JSONSchemaProps) bool {
	return slices.Equal(slices.Sorted(maps.Keys(field.Properties)), []string{"cpus", "memory"}) &&
		field.Properties["cpus"].XIntOrString
}

func typeOf(name string, field crds.JSONSchemaProps) string {
	switch {
	case name == "owner":
		return "name or number"
	case field.XIntOrString:
		return "quantity"
	case field.Type == "":
		return "any"
	case isSize(field):
		return "`cpus`, `memory`"
	case len(field.Enum) > 0:
		var values []string
		for _, value := range field.Enum {
			values = append(values, strings.ReplaceAll(string(value.Raw), `"`, "`"))
		}
		return strings.Join(values, ", ")
	case field.Items != nil:
		return "list of " + typeOf(name, *field.Items.Schema)
	case field.Format == "date-time":
		return "time"
	default:
		return field.Type
	}
}

func oneLine(text string) string {
	return strings.NewReplacer("|", `\|`, "<", `\<`).Replace(strings.Join(strings.Fields(text), " "))
}
