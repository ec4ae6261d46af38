package v1

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// EnvVar is a variable in the workload's environment.
type EnvVar struct {
	// Name is the variable's name.
	Name string `json:"name"`
	// Value arrives byte for byte.
	Value string `json:"value,omitempty"`
	// ValueFrom reads the value at each boot: by secretKeyRef, configMapKeyRef, or a fieldRef to
	// metadata.name, metadata.namespace or metadata.uid.
	ValueFrom *corev1.EnvVarSource `json:"valueFrom,omitempty"`
}

// EnvDiskPrefix starts the name of the Disk of each EnvSource. No disk of a spec has a dot in its name.
const EnvDiskPrefix = "env."

// maxEnvDisks bounds the volumes of a pod.
const maxEnvDisks = 256

// envDisk returns the Disk of an EnvSource. Its name depends only on what it has, and is a stored format. An empty key
// means all.
func envDisk(secret bool, name, key string, optional *bool) Disk {
	isOptional := optional != nil && *optional
	id := sha256.Sum256(fmt.Appendf(nil, "%t %q %q %t", secret, name, key, isOptional))
	d := Disk{Name: fmt.Sprintf("%s%.8x", EnvDiskPrefix, id)}
	var items []corev1.KeyToPath
	if key != "" {
		items = []corev1.KeyToPath{{Key: key, Path: key}}
	}
	mode := new(int32(0o400))
	if secret {
		d.Secret = &corev1.SecretVolumeSource{SecretName: name, Items: items, DefaultMode: mode, Optional: &isOptional}
	} else {
		d.ConfigMap = &corev1.ConfigMapVolumeSource{Items: items, DefaultMode: mode, Optional: &isOptional}
		d.ConfigMap.Name = name
	}
	return d
}

// EnvSource is a reference from a guest's environment to a ConfigMap or a Secret.
// +kubebuilder:object:generate=false
type EnvSource struct {
	// Field is the reference's place in the VM.
	Field *field.Path
	// Disk has the keys that are read, as files. The guest does not mount it.
	Disk Disk
	// Variable gets the value of Key. If both are empty, each key becomes a variable whose name starts with Prefix.
	Variable, Key, Prefix string
}

// EnvSources returns the references of envFrom and then those of env. A later one takes precedence. Those
// that a later plain value overrides are left out.
func (g *Guest) EnvSources() (all []EnvSource) {
	p := field.NewPath("spec", "guest")
	for i, e := range g.EnvFrom {
		s := EnvSource{Field: p.Child("envFrom").Index(i), Prefix: e.Prefix}
		if r := e.SecretRef; r != nil {
			s.Disk = envDisk(true, r.Name, "", r.Optional)
		} else if r := e.ConfigMapRef; r != nil {
			s.Disk = envDisk(false, r.Name, "", r.Optional)
		}
		all = append(all, s)
	}
	for i, e := range g.Env {
		overrides := func(later EnvVar) bool { return later.Name == e.Name && !later.readsKey() }
		if !e.readsKey() || slices.ContainsFunc(g.Env[i+1:], overrides) {
			continue
		}
		s := EnvSource{Field: p.Child("env").Index(i).Child("valueFrom"), Variable: e.Name}
		if r := e.ValueFrom.SecretKeyRef; r != nil {
			s.Key, s.Disk = r.Key, envDisk(true, r.Name, r.Key, r.Optional)
		} else if r := e.ValueFrom.ConfigMapKeyRef; r != nil {
			s.Key, s.Disk = r.Key, envDisk(false, r.Name, r.Key, r.Optional)
		}
		all = append(all, s)
	}
	return all
}

func (e EnvVar) readsKey() bool {
	return e.ValueFrom != nil && (e.ValueFrom.SecretKeyRef != nil || e.ValueFrom.ConfigMapKeyRef != nil)
}

// FileDisks returns the disks of the spec that are ConfigMaps or Secrets, and then those of the EnvSources, each once.
func (vm *VirtualMachine) FileDisks() (all []Disk) {
	disks := slices.Clone(vm.Spec.Disks)
	for _, s := range vm.Spec.Guest.EnvSources() {
		disks = append(disks, s.Disk)
	}
	for _, d := range disks {
		source, _ := d.FileSource()
		if source != "" && !slices.ContainsFunc(all, func(o Disk) bool { return o.Name == d.Name }) {
			all = append(all, d)
		}
	}
	return all
}

// FileSource returns a disk's ConfigMap or Secret as Kind/name, or else "", and whether it is optional.
func (d *Disk) FileSource() (name string, optional bool) {
	switch {
	case d.ConfigMap != nil:
		return "ConfigMap/" + d.ConfigMap.Name, *cmp.Or(d.ConfigMap.Optional, new(false))
	case d.Secret != nil:
		return "Secret/" + d.Secret.SecretName, *cmp.Or(d.Secret.Optional, new(false))
	default:
		return "", false
	}
}

// PlainEnv returns, as NAME=value pairs, the entries of env that need no ConfigMap or Secret.
func (vm *VirtualMachine) PlainEnv() (pairs []string) {
	for _, e := range vm.Spec.Guest.Env {
		if e.ValueFrom == nil {
			pairs = append(pairs, e.Name+"="+e.Value)
		} else if f := e.ValueFrom.FieldRef; f != nil {
			pairs = append(pairs, e.Name+"="+envFields(&vm.ObjectMeta)[f.FieldPath])
		}
	}
	return pairs
}

// envFields returns the values that a fieldRef may name. None of them changes while a VM exists.
func envFields(m *metav1.ObjectMeta) map[string]string {
	return map[string]string{
		"metadata.name": m.Name, "metadata.uid": string(m.UID),
		"metadata.namespace": cmp.Or(m.Namespace, metav1.NamespaceDefault),
	}
}

func (g *Guest) validateEnvSources(p *field.Path) (errs field.ErrorList) {
	references := len(g.EnvFrom)
	for i, e := range g.Env {
		if e.readsKey() {
			references++
		}
		errs = append(errs, e.validateSource(p.Child("env").Index(i).Child("valueFrom"))...)
	}
	if references > maxEnvDisks {
		return field.ErrorList{field.Forbidden(p,
			fmt.Sprintf("env and envFrom have %d references; the limit is %d", references, maxEnvDisks))}
	}
	for i, e := range g.EnvFrom {
		at := p.Child("envFrom").Index(i)
		switch {
		case (e.SecretRef == nil) == (e.ConfigMapRef == nil):
			errs = append(errs, invalid(at, field.OmitValueType{}, "needs exactly one of secretRef and configMapRef")...)
		case e.SecretRef != nil:
			errs = append(errs, checked(at.Child("secretRef", "name"), e.SecretRef.Name, validation.IsDNS1123Subdomain)...)
		default:
			errs = append(errs,
				checked(at.Child("configMapRef", "name"), e.ConfigMapRef.Name, validation.IsDNS1123Subdomain)...)
		}
		if e.Prefix != "" {
			errs = append(errs, checked(at.Child("prefix"), e.Prefix, validation.IsRelaxedEnvVarName)...)
		}
	}
	return errs
}

func (e EnvVar) validateSource(p *field.Path) (errs field.ErrorList) {
	from, sources := e.ValueFrom, 0
	if from == nil {
		return nil
	}
	key := func(p *field.Path, name, key string) {
		sources++
		errs = slices.Concat(errs, checked(p.Child("name"), name, validation.IsDNS1123Subdomain),
			checked(p.Child("key"), key, validation.IsConfigMapKey))
	}
	refuse := func(set bool, name, why string) {
		if set {
			sources++
			errs = append(errs, field.Forbidden(p.Child(name), why))
		}
	}
	if r := from.SecretKeyRef; r != nil {
		key(p.Child("secretKeyRef"), r.Name, r.Key)
	}
	if r := from.ConfigMapKeyRef; r != nil {
		key(p.Child("configMapKeyRef"), r.Name, r.Key)
	}
	if r, at := from.FieldRef, p.Child("fieldRef"); r != nil {
		sources++
		errs = slices.Concat(errs, oneOf(at.Child("apiVersion"), cmp.Or(r.APIVersion, "v1"), "v1"),
			oneOf(at.Child("fieldPath"), r.FieldPath, slices.Sorted(maps.Keys(envFields(&metav1.ObjectMeta{})))...))
	}
	refuse(from.ResourceFieldRef != nil, "resourceFieldRef", "is not supported: a VM's size changes while it runs")
	refuse(from.FileKeyRef != nil, "fileKeyRef", "is not supported: put the variables in a ConfigMap or a Secret")
	if sources != 1 {
		errs = append(errs,
			invalid(p, field.OmitValueType{}, "needs exactly one of secretKeyRef, configMapKeyRef and fieldRef")...)
	}
	if e.Value != "" {
		errs = append(errs, field.Forbidden(p, "cannot be combined with value"))
	}
	return errs
}

// checked applies one of Kubernetes' rules for names to a required field.
func checked(p *field.Path, value string, rule func(string) []string) field.ErrorList {
	if value == "" {
		return required(p, value)
	} else if problems := rule(value); len(problems) > 0 {
		return invalid(p, value, problems[0])
	}
	return nil
}
