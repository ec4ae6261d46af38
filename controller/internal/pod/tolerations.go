package pod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// SyncTolerations keeps a pod on a node whose kubelet is silent, for as long as the VM's own
// tolerations say and otherwise for ever. An eviction would gain nothing: no replacement starts
// while the guest may be running, and the kubelet would shut the guest down when it came back.
//
// A live pod's tolerations can only be added to, or be given another time.
func SyncTolerations(p *corev1.Pod, vm *v1.VirtualMachine) {
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		applies := func(t corev1.Toleration) bool {
			return (t.Key == taint || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "") &&
				(t.Operator == corev1.TolerationOpExists || t.Value == "")
		}
		var seconds *int64
		if own := slices.IndexFunc(vm.Spec.Tolerations, applies); own >= 0 {
			seconds = vm.Spec.Tolerations[own].TolerationSeconds
		}
		// Kubernetes goes by the first that applies.
		switch i := slices.IndexFunc(p.Spec.Tolerations, applies); {
		case i < 0:
			p.Spec.Tolerations = append(p.Spec.Tolerations, corev1.Toleration{
				Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: seconds,
			})
		case p.Spec.Tolerations[i].Key == taint && p.Spec.Tolerations[i].Effect == corev1.TaintEffectNoExecute:
			p.Spec.Tolerations[i].TolerationSeconds = seconds
		}
	}
}
