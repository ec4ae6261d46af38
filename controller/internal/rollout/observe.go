package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/kube"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// inCanaryPhase reports whether this revision is still being tested on its canaries.
func (r *rollout) inCanaryPhase() bool {
	return r.spec.Mode == v1.ModeCanary && !r.status.Canary.Promoted && r.status.Canary.Harm == ""
}

func (r *rollout) isCanary(m *member) bool {
	o := m.applied.Observation
	return o != nil && o.Canary && m.applied.Revision == r.status.Revision
}

// canaries counts the canaries that are running, and those among them whose observation period is over.
func (r *rollout) canaries() (running, passed int32) {
	for _, m := range r.members {
		if r.isCanary(m) && m.vm.Status.Phase.Live() {
			running++
			if !m.applied.Observation.Until.After(r.now) {
				passed++
			}
		}
	}
	return running, passed
}

// judgeCanaries ends the canary phase if one has had a failure, or if all have passed.
func (r *rollout) judgeCanaries() {
	if !r.inCanaryPhase() {
		return
	}
	for _, m := range r.members {
		if r.isCanary(m) && m.harm() != "" {
			r.status.Canary.Harm = fmt.Sprintf("canary %s %s", m.vm.Name, m.harm())
			r.event = kube.Warning(v1.EventCanaryReverted, "%s", r.status.Canary.Harm)
			return
		}
	}
	if running, passed := r.canaries(); !r.spec.Paused && passed == running && passed >= max(r.status.Canary.VMs, 1) {
		r.status.Canary.Promoted = true
		r.event = kube.Normal(v1.EventCanaryPromoted,
			"no canary had a failure in %s; the other VMs follow", r.spec.ObservationPeriod.Duration)
	}
}

// canariesLacking sets the number of canaries, and returns how many of the candidates must become one.
func (r *rollout) canariesLacking(candidates int) int {
	running, passed := r.canaries()
	share := int32(((int64(running)+int64(candidates))*int64(*r.spec.CanaryPercent) + 99) / 100)
	if passed > 0 {
		// Otherwise the canary phase of a growing fleet would never end.
		share = min(share, r.status.Canary.VMs)
	}
	r.status.Canary.VMs = share
	return int(max(share-running, 0))
}

const (
	// holdOff is how long a reverted change is not repeated, by any revision.
	holdOff = 24 * time.Hour
	// maxReverted bounds a VM's status.
	maxReverted = 8
)

// harm returns the failure that a VM under observation has had, or "". The counters have no times, so a failure
// that a controller first sees after the period, because it was down, counts too.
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

// observe reverts a VM's latest change after a failure, or ends its observation once the period is over.
func (r *rollout) observe(m *member) {
	switch o := m.applied.Observation; {
	case o == nil:
	case m.harm() != "":
		r.revert(m, "the VM "+m.harm())
	case r.isCanary(m) && r.status.Canary.Harm != "":
		r.revert(m, r.status.Canary.Harm)
	case o.Until.After(r.now):
		r.requeue(o.Until.Time)
	case !r.isCanary(m) || !r.inCanaryPhase():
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
	m.event = kube.Warning(v1.EventPolicyReverted, "policy %s has reverted its change, because %s", a.Name, cause)
}

// heldOff makes a VM wait if its proposed change is like one that was recently reverted, and reports whether it
// did.
func (r *rollout) heldOff(m *member, like func(v1.RevertedChange) bool) bool {
	for _, c := range slices.Backward(m.applied.Reverted) {
		if c.Until.After(r.now) && like(c) {
			r.requeue(c.Until.Time)
			m.set(stateNotYet, fmt.Sprintf("waits until %s to repeat a change that was reverted because %s",
				timestamp(c.Until.Time), c.Cause))
			return true
		}
	}
	return false
}
