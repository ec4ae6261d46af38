package pod

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/internal/runnerpod"
)

// askAgainAfter spaces out the requests while a node's daemon is away.
const askAgainAfter = 3 * time.Second

// lacksDaemon reports whether the kubelet has deferred a resize for want of the node daemon's devices.
func lacksDaemon(c corev1.PodCondition) bool {
	return c.Type == corev1.PodResizePending && c.Reason == corev1.PodReasonDeferred &&
		(strings.Contains(c.Message, runnerpod.DevicesResource) || strings.Contains(c.Message, runnerpod.DiskHelperResource))
}

// AskAgain returns resources, unless nil, that have the kubelet reconsider a resize that it
// deferred while the node daemon was away, and when to send them. The daemon's return does not
// make it do so: only three minutes do, or a change to the request, here of one byte.
func AskAgain(p *corev1.Pod) (*corev1.ResourceRequirements, time.Time) {
	for _, c := range p.Status.Conditions {
		if current(p, c) && lacksDaemon(c) {
			r := Runner(p).Resources.DeepCopy()
			r.Requests[corev1.ResourceMemory] = *resource.NewQuantity(r.Requests.Memory().Value()+1, resource.BinarySI)
			return r, c.LastProbeTime.Add(askAgainAfter)
		}
	}
	return nil, time.Time{}
}
