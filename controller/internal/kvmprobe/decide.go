// Package kvmprobe finds out what each node can run under KVM, by starting QEMU there in a pod,
// and keeps the Node's labels in step with the result.
package kvmprobe

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/nodekvm"
	"github.com/bellows-vm/bellows/internal/runnerpod"
)

const (
	// retryFailed is how long a failure stands.
	retryFailed = 10 * time.Minute
	// retryInterrupted spaces out the probes that are rejected or evicted.
	retryInterrupted = 30 * time.Second
	// probeTimeout allows for pulling the image.
	probeTimeout = 10 * time.Minute
	// recheckKept is how often to look whether a label that was kept for a runner can go.
	recheckKept = 30 * time.Second
)

// view is all that the next step for a node depends on.
type view struct {
	node *corev1.Node
	// probe is the node's probe pod, or nil.
	probe   *corev1.Pod
	runners []corev1.Pod
	image   string
	now     time.Time
}

// step is what to do about a node.
type step struct {
	// node has the labels and annotations that it should.
	node           *corev1.Node
	create, delete bool
	// again, unless zero, is when the answer may change with no event.
	again time.Duration
}

func decide(v view) step {
	s := step{node: v.node.DeepCopy()}
	if nodekvm.Offered(v.node) {
		s.tendProbe(v)
	} else {
		// While the daemon or the kubelet restarts, the other devices are withdrawn too.
		devices := v.node.Status.Allocatable[runnerpod.DevicesResource]
		if devices.IsZero() {
			return s
		}
		delete(s.node.Annotations, nodekvm.ResultAnnotation)
		delete(s.node.Annotations, nodekvm.FailureAnnotation)
		s.delete = v.probe != nil && v.probe.DeletionTimestamp == nil
	}
	var kept bool
	s.node.Labels, kept = labelsFor(s.node, v.runners)
	if kept && (s.again == 0 || s.again > recheckKept) {
		s.again = recheckKept
	}
	return s
}

// tendProbe deletes a pod only once the cached Node shows its result, so a stale cache starts no second probe.
func (s *step) tendProbe(v view) {
	bootID, result := v.node.Status.NodeInfo.BootID, nodekvm.ResultOf(v.node)
	current := result.BootID == bootID && result.Image == v.image
	if current && result.CPU == nil {
		s.again = max(result.Time.Add(retryFailed).Sub(v.now), 0)
		current = s.again > 0
	}
	switch p := v.probe; {
	case p == nil:
		s.create = !current
	case p.DeletionTimestamp != nil:
	case current || p.Annotations[bootIDAnnotation] != bootID || p.Annotations[pod.ImageAnnotation] != v.image:
		s.delete = true
	case interrupted(p):
		s.again = max(p.CreationTimestamp.Add(retryInterrupted).Sub(v.now), 0)
		s.delete = s.again == 0
	case termination(p) == nil && v.now.Before(p.CreationTimestamp.Add(probeTimeout)):
		s.again = p.CreationTimestamp.Add(probeTimeout).Sub(v.now)
	default:
		host, failure := readProbe(p)
		s.record(nodekvm.Result{
			BootID: bootID, Image: v.image, Time: v.now.UTC().Truncate(time.Second), CPU: host.CPU, NoVhostNet: host.NoVhostNet,
		}, failure)
	}
}

func (s *step) record(result nodekvm.Result, failure string) {
	text, _ := json.Marshal(result) // This type cannot fail.
	metav1.SetMetaDataAnnotation(&s.node.ObjectMeta, nodekvm.ResultAnnotation, string(text))
	s.node.Annotations[nodekvm.FailureAnnotation] = failure
	if failure == "" {
		delete(s.node.Annotations, nodekvm.FailureAnnotation)
	}
}
