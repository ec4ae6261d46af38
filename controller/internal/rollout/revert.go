package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const (
	// holdOff is how long no revision repeats a change that was reverted.
	holdOff = 24 * time.Hour
	// maxReverted bounds a VM's status.
	maxReverted = 8
)

// harm says what has happened to a VM under observation, if anything has. The counts do not
// say when, so harm that is first seen after the period, by a controller that was down, counts too.
func (m *member) harm() string {
	switch s, o := &m.vm.Status, m.applied.Observation; {
	case s.OOMKills > o.OOMKills:
		return "had an OOM kill"
	case s.RestartCount > o.RestartCount:
		return "was restarted"
	case s.WorkloadRestartCount > o.WorkloadRestartCount:
		return "had its workload restarted"
	case s.Phase == v1.Failed:
		return "failed"
	default:
		return ""
	}
}

// observe reverts a VM's latest change, or lets it stand for good, when it is time to.
func (r *rollout) observe(m *member) {
	switch o := m.applied.Observation; {
	case o == nil:
	case m.harm() != "":
		r.revert(m, "the VM "+m.harm())
	case r.isCanary(m) && r.status.Canary.Harm != "":
		r.revert(m, r.status.Canary.Harm)
	case o.Until.After(r.now):
		r.lookAgainAt(o.Until.Time)
	case !r.isCanary(m) || !r.onTrial():
		m.applied.Observation = nil
	}
}

func (r *rollout) revert(m *member, cause string) {
	a := &m.applied
	change := v1.RevertedChange{
		Revision: cmp.Or(a.Revision, r.status.Revision), Cause: cause,
		Until: metav1.NewTime(r.now.Add(holdOff).Truncate(time.Second)),
	}
	change.Autoscaling = a.Autoscaling
	if a.Autoscaling == nil {
		change.Size = a.Size
	}
	a.Reverted = append(slices.Clone(a.Reverted[max(len(a.Reverted)+1-maxReverted, 0):]), change)
	a.SetEffect(a.Observation.Before)
	a.Observation, a.Revision = nil, ""
	m.event = event{corev1.EventTypeWarning, "PolicyReverted",
		fmt.Sprintf("policy %s has reverted its change, because %s", a.Name, cause)}
}

// heldOff makes a VM wait, and reports that, if its offer is like a change that was just reverted.
func (r *rollout) heldOff(m *member, like func(v1.RevertedChange) bool) bool {
	for _, c := range slices.Backward(m.applied.Reverted) {
		if c.Until.After(r.now) && like(c) {
			r.lookAgainAt(c.Until.Time)
			m.is(stateNotYet, fmt.Sprintf("waits until %s to repeat a change that was reverted because %s",
				timestamp(c.Until.Time), c.Cause))
			return true
		}
	}
	return false
}
