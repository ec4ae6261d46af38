package store

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// These put the flags of run that have no field into a VM, so that its manifest makes the same VM.
const (
	// PublishAnnotation has the values of --publish, with commas between them.
	PublishAnnotation = "vm.neon.tech/publish"
	// OutboundAnnotation is "true" for --outbound.
	OutboundAnnotation = "vm.neon.tech/outbound"
)

// FormatPublications returns a value for PublishAnnotation.
func FormatPublications(all []Publication) string {
	var texts []string
	for _, p := range all {
		texts = append(texts, fmt.Sprintf("%d:%d/%s", p.Host, p.Guest, p.Protocol()))
	}
	return strings.Join(texts, ",")
}

// Annotate gives a VM those annotations, if it lacks them.
func (r Record) Annotate(vm *v1.VirtualMachine) {
	if r.Outbound {
		metav1.SetMetaDataAnnotation(&vm.ObjectMeta, OutboundAnnotation, "true")
	}
	renumbered := slices.ContainsFunc(r.Publish, func(p Publication) bool { return p.Host != p.Guest })
	if renumbered && vm.Annotations[PublishAnnotation] == "" {
		metav1.SetMetaDataAnnotation(&vm.ObjectMeta, PublishAnnotation, FormatPublications(r.Publish))
	}
}
