package pod

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// A migration's target has its labels from the start, so that the NetworkPolicies and anti-affinities
// that select the VM hold for it before the guest arrives. This readiness gate keeps it out of the
// Services that select on the same labels.
const hasGuest corev1.PodConditionType = "vm.neon.tech/has-guest"

// Gated is false for a pod that was not made as a target, or was by an earlier release.
func Gated(p *corev1.Pod) bool {
	return slices.Contains(p.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: hasGuest})
}

// MayLabel reports whether a target can have the VM's labels yet. With no gate it would join the VM's Services.
// And a source that was made without exceptItself would repel it, until it has a node. source may be nil.
func MayLabel(target, source *corev1.Pod) bool {
	return Gated(target) && (target.Spec.NodeName != "" || source == nil || !repelsItself(source))
}

func repelsItself(p *corev1.Pod) bool {
	a := p.Spec.Affinity
	return a != nil && a.PodAntiAffinity != nil && slices.ContainsFunc(
		a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(t corev1.PodAffinityTerm) bool {
			selector, err := metav1.LabelSelectorAsSelector(t.LabelSelector)
			return err == nil && selector.Matches(labels.Set(p.Labels))
		})
}

// OpenGate lets a pod that was made as a target become ready, and reports whether that is a change.
func OpenGate(p *corev1.Pod, now metav1.Time) bool {
	if !Gated(p) || slices.ContainsFunc(p.Status.Conditions,
		func(c corev1.PodCondition) bool { return c.Type == hasGuest }) {
		return false
	}
	p.Status.Conditions = append(p.Status.Conditions,
		corev1.PodCondition{Type: hasGuest, Status: corev1.ConditionTrue, LastTransitionTime: now})
	return true
}

// InheritLabels gives a target the labels that others have put on its source, since a policy may
// select on those too, and passes on each change and removal. A value that the target was given for
// itself, as by a webhook, stays until the source's changes.
func InheritLabels(target, source *corev1.Pod) {
	var before map[string]string
	_ = json.Unmarshal([]byte(target.Annotations[inheritedAnnotation]), &before)
	ours, now := slices.Concat(managedKeys(source).Labels, managedKeys(target).Labels), maps.Clone(source.Labels)
	maps.DeleteFunc(now, func(key, _ string) bool { return ofNode(key) || slices.Contains(ours, key) })
	for key := range before {
		if _, still := now[key]; !still && !slices.Contains(ours, key) {
			delete(target.Labels, key)
		}
	}
	for key, value := range now {
		was, inherited := before[key]
		if _, has := target.Labels[key]; !has || inherited && was != value {
			target.Labels[key] = value
		}
	}
	metav1.SetMetaDataAnnotation(&target.ObjectMeta, inheritedAnnotation, toJSON(now))
}

// MissingLabels returns the keys of the labels in which a target has not followed its source.
func MissingLabels(target, source *corev1.Pod) []string {
	want := &corev1.Pod{ObjectMeta: *target.ObjectMeta.DeepCopy()}
	InheritLabels(want, source)
	for _, key := range managedKeys(source).Labels {
		if value, has := source.Labels[key]; has {
			want.Labels[key] = value
		}
	}
	all := labels.Merge(target.Labels, want.Labels)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key string) bool {
		_, wanted := want.Labels[key]
		value, has := target.Labels[key]
		return wanted && has && value == want.Labels[key]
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
