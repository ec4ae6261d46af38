package pod

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/internal/runnerpod"
)

// lacksDaemon reports whether the kubelet has deferred a resize for want of the node daemon's devices.
func lacksDaemon(c corev1.PodCondition) bool {
	return c.Type == corev1.PodResizePending && c.Reason == corev1.PodReasonDeferred &&
		(strings.Contains(c.Message, runnerpod.DevicesResource) || strings.Contains(c.Message, runnerpod.DiskHelperResource))
}

// WaitsForDaemon reports whether that was the kubelet's latest answer, even if to an earlier request.
func WaitsForDaemon(p *corev1.Pod) bool { return slices.ContainsFunc(p.Status.Conditions, lacksDaemon) }

// RetryResize returns resources, unless nil, that have the kubelet reconsider a resize that it
// deferred while the node daemon was away. The daemon's return does not make it do so: only
// three minutes do, or a change to the request, here of one byte.
func RetryResize(p *corev1.Pod) *corev1.ResourceRequirements {
	if !slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return current(p, c) && lacksDaemon(c)
	}) {
		return nil
	}
	r := Runner(p).Resources.DeepCopy()
	// The limit, if any, may equal the request, and must not fall below it.
	for _, list := range []corev1.ResourceList{r.Requests, r.Limits} {
		if memory, set := list[corev1.ResourceMemory]; set {
			list[corev1.ResourceMemory] = *resource.NewQuantity(memory.Value()+1, resource.BinarySI)
		}
	}
	return r
}
