package pod

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A migration's target has its labels from the start, so that the NetworkPolicies and anti-affinities
// that select the VM hold for it before the guest arrives. This readiness gate keeps it out of the
// Services that select on the same labels.
const hasGuest corev1.PodConditionType = "vm.neon.tech/has-guest"

// OpenGate lets a pod that was made as a target become ready, and reports whether that is a change.
func OpenGate(p *corev1.Pod, now metav1.Time) bool {
	gated := slices.Contains(p.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: hasGuest})
	if !gated || slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == hasGuest }) {
		return false
	}
	p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{Type: hasGuest, Status: corev1.ConditionTrue, LastTransitionTime: now})
	return true
}

// InheritLabels gives a target the labels that others have put on its source, since a policy may
// select on those too. One that the target has already is left as it is.
func InheritLabels(target, source *corev1.Pod) {
	ours := managedKeys(source).Labels
	for key, value := range source.Labels {
		if _, has := target.Labels[key]; !has && !ofNode(key) && !slices.Contains(ours, key) {
			target.Labels[key] = value
		}
	}
}

// MissingLabels returns the keys of the source's labels that the target lacks, or has another of the VM's values for.
func MissingLabels(target, source *corev1.Pod) []string {
	ours := managedKeys(source).Labels
	return slices.DeleteFunc(slices.Sorted(maps.Keys(source.Labels)), func(key string) bool {
		value, has := target.Labels[key]
		return ofNode(key) || has && (value == source.Labels[key] || !slices.Contains(ours, key))
	})
}

// ofNode reports whether a pod's label is one that Kubernetes copies from its node.
func ofNode(key string) bool { return strings.HasPrefix(key, "topology.kubernetes.io/") }

// exceptItself keeps a VM's anti-affinity from applying between its source and its target.
func exceptItself(a *corev1.PodAntiAffinity, vm string) {
	if a == nil {
		return
	}
	except := func(term corev1.PodAffinityTerm) {
		if s := term.LabelSelector; s != nil {
			s.MatchExpressions = append(s.MatchExpressions, metav1.LabelSelectorRequirement{
				Key: uidLabel, Operator: metav1.LabelSelectorOpNotIn, Values: []string{vm},
			})
		}
	}
	for _, term := range a.RequiredDuringSchedulingIgnoredDuringExecution {
		except(term)
	}
	for _, weighted := range a.PreferredDuringSchedulingIgnoredDuringExecution {
		except(weighted.PodAffinityTerm)
	}
}
