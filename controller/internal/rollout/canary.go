package rollout

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// onTrial reports whether the canaries have yet to decide this revision's fate.
func (r *rollout) onTrial() bool {
	return r.spec.Mode == v1.ModeCanary && !r.status.Canary.Promoted && r.status.Canary.Harm == ""
}

func (r *rollout) isCanary(m *member) bool {
	o := m.applied.Observation
	return o != nil && o.Canary && m.applied.Revision == r.status.Revision
}

// canaries counts those that run, and those of them whose period is over.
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

// judgeCanaries ends the trial if one has come to harm, or if all have done well.
func (r *rollout) judgeCanaries() {
	if !r.onTrial() {
		return
	}
	for _, m := range r.members {
		if r.isCanary(m) && m.harm() != "" {
			r.status.Canary.Harm = fmt.Sprintf("canary %s %s", m.vm.Name, m.harm())
			r.event = event{corev1.EventTypeWarning, "CanaryReverted", r.status.Canary.Harm}
			return
		}
	}
	if running, passed := r.canaries(); !r.spec.Paused && passed == running && passed >= max(r.status.Canary.VMs, 1) {
		r.status.Canary.Promoted = true
		r.event = event{corev1.EventTypeNormal, "CanaryPromoted",
			fmt.Sprintf("no canary came to harm in %s; the other VMs follow", r.spec.ObservationPeriod.Duration)}
	}
}

// canariesLacking sizes the trial, and returns how many of the candidates have to join it.
func (r *rollout) canariesLacking(candidates int) int {
	running, passed := r.canaries()
	share := int32(((int64(running)+int64(candidates))*int64(*r.spec.CanaryPercent) + 99) / 100)
	if passed > 0 {
		// Or a fleet that keeps growing would never get to the end of its trial.
		share = min(share, r.status.Canary.VMs)
	}
	r.status.Canary.VMs = share
	return int(max(share-running, 0))
}
