package v1_test

import (
	"slices"
	"testing"
)

func TestReferencesOfTheEnvironmentAreValidated(t *testing.T) {
	const env, from = "spec.guest.env[0].valueFrom", "spec.guest.envFrom[0]"
	for change, want := range map[string][]string{
		"env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k, optional: true}}}]": nil,
		"env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]":       nil,
		"envFrom: [{prefix: P_, configMapRef: {name: c}}, {secretRef: {name: s}}]":       nil,
		"env: [{name: A, valueFrom: {}}]":                                                {env},
		"env: [{name: A, value: b, valueFrom: {secretKeyRef: {name: s, key: k}}}]":       {env},
		"env: [{name: A, valueFrom: {secretKeyRef: {name: s}}}]":                         {env + ".secretKeyRef.key"},
		"env: [{name: A, valueFrom: {configMapKeyRef: {name: c, key: ../k}}}]":           {env + ".configMapKeyRef.key"},
		"env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]":             {env + ".fieldRef.fieldPath"},
		"env: [{name: A, valueFrom: {resourceFieldRef: {resource: x}}}]":                 {env + ".resourceFieldRef"},
		"envFrom: [{prefix: P}]":                         {from},
		"envFrom: [{secretRef: {name: ../s}}]":           {from + ".secretRef.name"},
		"envFrom: [{prefix: a=b, secretRef: {name: s}}]": {from + ".prefix"},
	} {
		t.Run(change, func(t *testing.T) { wantFields(t, vmWith(t, "guest: {"+change+"}").Validate(), want...) })
	}
}

func TestSecretsOfTheEnvironmentAreTheGuests(t *testing.T) {
	vm := vmWith(t, `guest: {envFrom: [{secretRef: {name: all}}, {prefix: P, secretRef: {name: all}}],
		env: [{name: A, valueFrom: {secretKeyRef: {name: one, key: k}}}]}`)
	if got := vm.SecretNames(); !slices.Equal(got, []string{"all", "one"}) {
		t.Errorf("got the Secrets %q", got)
	}
	// Directories and snapshots store these names.
	if disks := vm.FileDisks(); len(disks) != 2 || disks[0].Name != "env.e953779e3412d637" {
		t.Errorf("got the disks %+v", disks)
	}
}
