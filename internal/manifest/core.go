package manifest

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/bellows-vm/bellows/proto/units"
)

// The core Kubernetes kinds that a VM's disks refer to.
const (
	kindConfigMap = "ConfigMap"
	kindSecret    = "Secret"
	kindClaim     = "PersistentVolumeClaim"
)

var coreKinds = []string{kindConfigMap, kindSecret, kindClaim}

// core reads an object of one of coreKinds.
func (r *reader) core(d *decoder, node *yaml.Node, kind string) field.ErrorList {
	switch kind {
	case kindConfigMap:
		c := &corev1.ConfigMap{}
		d.decode(node, c)
		r.file.ConfigMaps = append(r.file.ConfigMaps, c)
		return validateConfigMap(c)
	case kindSecret:
		s := &corev1.Secret{}
		d.secret = true
		d.decode(node, s)
		r.file.Secrets = append(r.file.Secrets, s)
		return validateSecret(s)
	default:
		c := &corev1.PersistentVolumeClaim{}
		d.decode(node, c)
		r.file.Claims = append(r.file.Claims, c)
		return validateClaim(c)
	}
}

// ValidateSources applies Read's rules to ConfigMaps, Secrets and claims that a program has put into a File.
func (f *File) ValidateSources() error {
	var problems []error
	add := func(kind, name string, errs field.ErrorList) {
		for _, err := range errs {
			problems = append(problems, fmt.Errorf("%s/%s: %w", kind, name, err))
		}
	}
	for _, c := range f.ConfigMaps {
		add(kindConfigMap, c.Name, validateConfigMap(c))
	}
	for _, s := range f.Secrets {
		add(kindSecret, s.Name, validateSecret(s))
	}
	for _, c := range f.Claims {
		add(kindClaim, c.Name, validateClaim(c))
	}
	return errors.Join(problems...)
}

func validateConfigMap(c *corev1.ConfigMap) field.ErrorList {
	return append(validateData("data", c.Data), validateData("binaryData", c.BinaryData)...)
}

func validateSecret(s *corev1.Secret) field.ErrorList {
	return append(validateData("data", s.Data), validateData("stringData", s.StringData)...)
}

func validateClaim(c *corev1.PersistentVolumeClaim) field.ErrorList {
	if size, given := c.Spec.Resources.Requests[corev1.ResourceStorage]; given && size.CmpInt64(int64(units.MiB)) < 0 {
		return field.ErrorList{field.Invalid(field.NewPath("spec", "resources", "requests", "storage"), size.String(),
			"must be a size such as 10Gi")}
	}
	return nil
}

func validateData[T string | []byte](name string, data map[string]T) (errs field.ErrorList) {
	p, size := field.NewPath(name), 0
	for _, key := range slices.Sorted(maps.Keys(data)) {
		size += len(data[key])
		// A malformed key may contain its value, so it is not shown.
		for _, problem := range validation.IsConfigMapKey(key) {
			errs = append(errs, field.Invalid(p, field.OmitValueType{}, problem+"; is the space after a colon missing?"))
		}
	}
	if size > corev1.MaxSecretSize {
		errs = append(errs, field.Forbidden(p, fmt.Sprintf("contains %d bytes; the limit is 1Mi", size)))
	}
	return errs
}

func (d *decoder) binary(node *yaml.Node, into *[]byte, p *field.Path) {
	var err error
	*into, err = base64.StdEncoding.DecodeString(node.Value)
	if err != nil || node.Kind != yaml.ScalarNode {
		d.fail(node, p, "expected base64; plain text goes under stringData in a Secret, and under data in a ConfigMap")
	}
}
