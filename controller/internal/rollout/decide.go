// Package rollout carries out ScalingPolicies: which VM follows which, whose turn it is, and
// what is taken back.
//
// It writes only the policies' status and each VM's status.policy, which the VM's reconciler
// obeys. All that it knows is in those, so a restart of the controller loses nothing.
package rollout

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// namespace is what a decision rests on. It is the cache's own memory, and is never changed.
type namespace struct {
	policies []v1.ScalingPolicy
	vms      []v1.VirtualMachine
	// recommended is by the VM's name.
	recommended map[string]*v1.RecommendedSizes
}

// plan is the writes that are due, in the order in which to make them.
type plan struct {
	// policies come first, because reverting a canary wipes out the evidence against the rest.
	policies []policyWrite
	vms      []vmWrite
	// again is when time alone makes more due, or zero.
	again time.Time
}

type policyWrite struct {
	policy *v1.ScalingPolicy
	status v1.ScalingPolicyStatus
	event  event
}

type vmWrite struct {
	vm *v1.VirtualMachine
	// applied is nil to release the VM.
	applied *v1.AppliedPolicy
	event   event
}

// event is none if it has no reason.
type event struct{ kind, reason, message string }

// urgency puts reverts first, and writes that change only words last.
func (e event) urgency() int {
	return slices.Index([]string{"", corev1.EventTypeNormal, corev1.EventTypeWarning}, e.kind)
}

func decide(n namespace, now time.Time) (p plan) {
	// The API keeps no more than this of a time.
	now = now.Truncate(time.Microsecond)
	var rollouts []*rollout
	for i := range n.policies {
		if policy := &n.policies[i]; policy.DeletionTimestamp == nil {
			rollouts = append(rollouts, newRollout(policy, n.recommended, now))
		}
	}
	slices.SortFunc(rollouts, func(a, b *rollout) int {
		return cmp.Or(a.policy.CreationTimestamp.Compare(b.policy.CreationTimestamp.Time),
			cmp.Compare(a.policy.Name, b.policy.Name))
	})

	for i := range n.vms {
		vm := &n.vms[i]
		if vm.DeletionTimestamp != nil {
			continue
		}
		if oldest := slices.IndexFunc(rollouts, func(r *rollout) bool { return r.selects(vm) }); oldest >= 0 {
			rollouts[oldest].add(vm)
		} else if was := vm.Status.Policy; was != nil {
			p.vms = append(p.vms,
				vmWrite{vm: vm, event: event{corev1.EventTypeNormal, "PolicyReleased", "no longer follows policy " + was.Name}})
		}
	}

	for _, r := range rollouts {
		r.advance()
		if r.status != r.policy.Status {
			p.policies = append(p.policies, policyWrite{r.policy, r.status, r.event})
		}
		for _, m := range r.members {
			if !reflect.DeepEqual(&m.applied, m.vm.Status.Policy) {
				p.vms = append(p.vms, vmWrite{m.vm, &m.applied, m.event})
			}
		}
		p.again = earlier(p.again, r.again)
	}
	slices.SortStableFunc(p.vms, func(a, b vmWrite) int { return b.event.urgency() - a.event.urgency() })
	return p
}

// earlier takes zero for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
