package command

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/store"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// hostOptions are --publish and --outbound. The spec has no fields for them, so they are stored as annotations.
type hostOptions struct {
	publish  []store.Publication
	outbound bool
}

func hostOptionsOf(vm *v1.VirtualMachine) (o hostOptions, err error) {
	invalid := func(key string, why any) error {
		return fmt.Errorf("metadata.annotations[%s]: Invalid value: %q: %v", key, vm.Annotations[key], why)
	}
	for _, text := range strings.Fields(strings.ReplaceAll(vm.Annotations[store.PublishAnnotation], ",", " ")) {
		p, err := parsePublication(text)
		if err != nil {
			return o, invalid(store.PublishAnnotation, err)
		}
		o.publish = append(o.publish, p)
	}
	outbound := cmp.Or(vm.Annotations[store.OutboundAnnotation], "false")
	if outbound != "true" && outbound != "false" {
		return o, invalid(store.OutboundAnnotation, `use "true" or "false"`)
	}
	o.outbound = outbound == "true"
	return o, nil
}

// addHostOptions sets a record's options from its VM's annotations, overridden by flags.
func addHostOptions(r *store.Record, flags hostOptions) error {
	own, err := hostOptionsOf(r.VM)
	if err != nil {
		return err
	}
	replaced := func(p store.Publication) bool { return slices.ContainsFunc(flags.publish, p.SameGuestPort) }
	asked := append(slices.DeleteFunc(own.publish, replaced), flags.publish...)
	if len(asked) > 0 {
		metav1.SetMetaDataAnnotation(&r.VM.ObjectMeta, store.PublishAnnotation, store.FormatPublications(asked))
	}
	r.Publish, r.Outbound = publications(&r.VM.Spec.Guest, asked), own.outbound || flags.outbound
	r.Annotate(r.VM)
	return nil
}

// dropCompletedRequest removes a suspend or resume request from a manifest that is the output of get (it has a UID),
// because that request has already been carried out.
func dropCompletedRequest(vm, source *v1.VirtualMachine) {
	if s := vm.Spec.Sleep; s != nil && source.UID != "" {
		s.Request, s.RequestID = "", ""
	}
}
