package kvmprobe

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/nodekvm"
)

// labelsFor returns a node's labels, with ours as its recorded result has them. A kubelet that
// restarts kills each pod whose required node affinity no longer holds. So a label that a
// runner on the node depends on stays as it is until that runner ends, and kept says so.
func labelsFor(n *corev1.Node, runners []corev1.Pod) (labels map[string]string, kept bool) {
	labels = map[string]string{}
	maps.Copy(labels, n.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool { return nodekvm.IsLabel(key) })
	if cpu := nodekvm.ResultOf(n).CPU; cpu != nil {
		ours, _ := nodekvm.Labels(*cpu) // None, if someone has spoilt the annotation.
		maps.Copy(labels, ours)
	}
	if maps.Equal(labels, n.Labels) {
		return n.Labels, false
	}
	next := *n
	next.Labels = labels
	// An old value that is kept for one runner may not suit another, which the new value did.
	for again := true; again; {
		again = false
		for i := range runners {
			p := &runners[i]
			matches, _ := nodeaffinity.GetRequiredNodeAffinity(p).Match(&next)
			if matches || !pod.MayRun(p) {
				continue
			}
			for _, key := range requiredLabels(p) {
				old, had := n.Labels[key]
				if had && labels[key] != old {
					labels[key], kept, again = old, true, true
				}
			}
		}
	}
	return labels, kept
}

// requiredLabels returns the keys that a pod's node selector and required affinity name.
func requiredLabels(p *corev1.Pod) []string {
	keys := slices.Collect(maps.Keys(p.Spec.NodeSelector))
	a := p.Spec.Affinity
	if a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return keys
	}
	for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, e := range term.MatchExpressions {
			keys = append(keys, e.Key)
		}
	}
	return keys
}
