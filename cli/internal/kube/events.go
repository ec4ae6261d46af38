package kube

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/bellows-vm/bellows/cli/internal/events"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Events returns the Kubernetes Events of a VM, or of every VM in the namespace. One that has recurred has its latest
// time.
func (c *Cluster) Events(ctx context.Context, name string) (all []events.Event, err error) {
	regarding := fields.Set{
		"involvedObject.kind": v1.KindVirtualMachine, "involvedObject.apiVersion": v1.GroupVersion.String(),
	}
	if name != "" {
		vm, err := c.Get(ctx, name)
		if err != nil {
			return nil, err
		}
		regarding["involvedObject.uid"] = string(vm.UID)
	}
	var list corev1.EventList
	request := c.core.Get().Namespace(c.namespace).Resource("events").Param("fieldSelector", regarding.String())
	if err := request.Do(ctx).Into(&list); err != nil {
		return nil, fmt.Errorf("list the events in namespace %q: %w", c.namespace, err)
	}
	for _, e := range list.Items {
		series := cmp.Or(e.Series, &corev1.EventSeries{})
		all = append(all, events.Event{
			Time: cmp.Or(series.LastObservedTime.Time, e.LastTimestamp.Time, e.EventTime.Time).UTC(),
			VM:   e.InvolvedObject.Name, Type: e.Type, Reason: e.Reason, Message: e.Message,
		})
	}
	return all, nil
}
