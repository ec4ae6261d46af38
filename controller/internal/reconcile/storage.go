package reconcile

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
)

// createWithStorage makes a pod. Its request of ephemeral storage only protects it, and so must not keep it from
// running: it is less than that of a pod that this one replaces for lack of room, and than a quota or a
// LimitRange refuses.
func (p *pass) createWithStorage(ctx context.Context, o pod.Options) error {
	var nodes corev1.NodeList
	err := p.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy)
	if err != nil {
		return err
	}
	wanted := pod.LocalStorage(p.vm, pod.New(p.vm, o), p.LocalStoragePercent, nodes.Items)
	o.Storage = wanted
	for i := range p.pods {
		if denied := pod.StorageDenied(&p.pods[i]); denied > 0 && metav1.IsControlledBy(&p.pods[i], p.vm) {
			o.Storage = min(o.Storage, pod.LessStorage(denied))
		}
	}
	err = p.Client.Create(ctx, pod.New(p.vm, o))
	for o.Storage > 0 && refused(err) && strings.Contains(err.Error(), string(corev1.ResourceEphemeralStorage)) {
		o.Storage = pod.LessStorage(o.Storage)
		err = p.Client.Create(ctx, pod.New(p.vm, o))
	}
	if err == nil && o.Storage < wanted {
		p.emit(p.vm, event{corev1.EventTypeWarning, "LocalStorageReduced", fmt.Sprintf(
			"pod %s requests %s of ephemeral storage, as there is no room for %s: "+
				"disk pressure may evict it sooner", o.Name, o.Storage, wanted)})
	}
	return err
}
