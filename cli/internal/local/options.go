package local

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/bellows-vm/bellows/cli/internal/store"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Publications returns the requested publications, plus one for every other guest port under its own number. It also
// adds the requested ports to g.Ports.
func Publications(g *v1.Guest, requested []store.Publication) []store.Publication {
	all := slices.Clone(requested)
	for _, port := range g.Ports {
		p := store.Publication{Host: uint16(port.Port), Guest: uint16(port.Port), UDP: port.Protocol == corev1.ProtocolUDP}
		if !slices.ContainsFunc(all, p.SameGuestPort) {
			all = append(all, p)
		}
	}
	for _, p := range requested {
		port := v1.Port{Port: int32(p.Guest), Protocol: corev1.Protocol(strings.ToUpper(p.Protocol()))}
		if !slices.ContainsFunc(g.Ports, func(o v1.Port) bool { return o.Port == port.Port && o.Protocol == port.Protocol }) {
			g.Ports = append(g.Ports, port)
		}
	}
	return all
}

// Options are --publish and --outbound. The spec has no fields for them, so they are stored as annotations.
type Options struct {
	Publish  []store.Publication
	Outbound bool
}

// OptionsOf returns the options in a VM's annotations.
func OptionsOf(vm *v1.VirtualMachine) (o Options, err error) {
	invalid := func(key string, why any) error {
		return fmt.Errorf("metadata.annotations[%s]: Invalid value: %q: %v", key, vm.Annotations[key], why)
	}
	for _, text := range strings.Fields(strings.ReplaceAll(vm.Annotations[store.PublishAnnotation], ",", " ")) {
		p, err := store.ParsePublication(text)
		if err != nil {
			return o, invalid(store.PublishAnnotation, err)
		}
		o.Publish = append(o.Publish, p)
	}
	outbound := cmp.Or(vm.Annotations[store.OutboundAnnotation], "false")
	if outbound != "true" && outbound != "false" {
		return o, invalid(store.OutboundAnnotation, `use "true" or "false"`)
	}
	o.Outbound = outbound == "true"
	return o, nil
}

// AddOptions sets a record's options from its VM's annotations, overridden by flags.
func AddOptions(r *store.Record, flags Options) error {
	own, err := OptionsOf(r.VM)
	if err != nil {
		return err
	}
	replaced := func(p store.Publication) bool { return slices.ContainsFunc(flags.Publish, p.SameGuestPort) }
	requested := append(slices.DeleteFunc(own.Publish, replaced), flags.Publish...)
	if len(requested) > 0 {
		metav1.SetMetaDataAnnotation(&r.VM.ObjectMeta, store.PublishAnnotation, store.FormatPublications(requested))
	}
	r.Publish, r.Outbound = Publications(&r.VM.Spec.Guest, requested), own.Outbound || flags.Outbound
	r.Annotate(r.VM)
	return nil
}

// NeedsCluster rejects the fields that one host cannot honour, and that change the VM too much to ignore.
func NeedsCluster(s *v1.VirtualMachineSpec) (errs field.ErrorList) {
	refuse := func(set bool, p *field.Path, why string) {
		if set {
			errs = append(errs, field.Forbidden(p, "on one host "+why))
		}
	}
	spec := field.NewPath("spec")
	refuse(s.TLS != nil, spec.Child("tls"), "there is no cert-manager; mount the certificate as a secret disk")
	refuse(s.InitScript != "", spec.Child("initScript"), "there is no container to run it in; run it yourself first")
	refuse(s.Guest.KernelImage != nil, spec.Child("guest", "kernelImage"), "$BELLOWS_KERNEL chooses the kernel")
	for i, d := range s.Disks {
		refuse(d.ImportFrom != nil, spec.Child("disks").Index(i).Child("importFrom"),
			"no volume holds plain files; copy them in with bellows cp")
	}
	return errs
}
