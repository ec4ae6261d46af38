package kvmprobe

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/nodekvm"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// bootIDAnnotation is the boot of the node that a probe was made for.
const bootIDAnnotation = "vm.neon.tech/made-for-boot"

var probeLabels = map[string]string{"app.kubernetes.io/name": "bellows", "app.kubernetes.io/component": "kvm-probe"}

// probeName is fixed for a node, so that it never has two. The node's own name may be too long.
func probeName(node string) string {
	sum := sha256.Sum256([]byte(node))
	return "bellows-kvm-probe-" + hex.EncodeToString(sum[:8])
}

func newProbe(n *corev1.Node, namespace string, image pod.Image) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: probeName(n.Name), Namespace: namespace, Labels: maps.Clone(probeLabels),
			Annotations: map[string]string{bootIDAnnotation: n.Status.NodeInfo.BootID, pod.ImageAnnotation: image.Name},
		},
		Spec: pod.ProbeSpec(n.Name, image),
	}
}

// termination returns how the probe's container ended, or nil if it has not.
func termination(p *corev1.Pod) *corev1.ContainerStateTerminated {
	for _, s := range p.Status.ContainerStatuses {
		if s.Name == pod.ProbeContainer {
			return s.State.Terminated
		}
	}
	return nil
}

// interrupted reports whether the kubelet rejected, evicted or lost a probe, which says nothing about KVM.
func interrupted(p *corev1.Pod) bool {
	t := termination(p)
	disrupted := slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
	})
	return disrupted || p.Status.Phase == corev1.PodFailed && (p.Status.Reason != "" || t == nil) ||
		t != nil && t.Reason == "ContainerStatusUnknown"
}

// readProbe returns the host that a probe has ended with, if that has KVM and makes valid labels.
// Otherwise it returns why not.
func readProbe(p *corev1.Pod) (_ runnerapi.Host, failure string) {
	fail := func(format string, args ...any) (runnerapi.Host, string) {
		return runnerapi.Host{}, oneLine(fmt.Sprintf(format, args...))
	}
	t := termination(p)
	if t == nil {
		why := cmp.Or(pod.Obstacle(p), &runnerapi.Problem{Message: "its pod is " + string(p.Status.Phase)})
		return fail("the probe did not finish in %s: %s", probeTimeout, why.Message)
	}
	if t.ExitCode != 0 {
		return fail("the probe ended with code %d (%s): %s", t.ExitCode, t.Reason, t.Message)
	}
	var host runnerapi.Host
	err := json.Unmarshal([]byte(t.Message), &host)
	if err != nil {
		return fail("the probe's report cannot be read: %v", err)
	}
	if host.NoQEMU != "" || host.NoKVM != "" || host.CPU == nil {
		return fail("QEMU cannot use KVM: %s", cmp.Or(host.NoQEMU, host.NoKVM, "the probe reports no CPU"))
	}
	_, err = nodekvm.Labels(*host.CPU)
	if err != nil {
		return fail("the probe's report cannot be used: %v", err)
	}
	host.NoVhostNet = oneLine(host.NoVhostNet)
	return host, ""
}

// oneLine makes a program's output fit for an annotation and a terminal.
func oneLine(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) })
	return fmt.Sprintf("%.1000s", strings.Join(words, " "))
}
