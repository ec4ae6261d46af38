package rollout

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// rollout is one policy within one decision.
type rollout struct {
	policy *v1.ScalingPolicy
	// spec has its defaults filled in.
	spec     v1.ScalingPolicySpec
	selector labels.Selector
	// invalid is set for a policy that got past the webhook. It keeps its VMs as they are.
	invalid     error
	recommended map[string]*v1.RecommendedSizes
	now         time.Time
	members     []*member

	status v1.ScalingPolicyStatus
	event  event
	again  time.Time
}

func newRollout(policy *v1.ScalingPolicy, recommended map[string]*v1.RecommendedSizes, now time.Time) *rollout {
	complete := policy.DeepCopy()
	complete.Default()
	r := &rollout{policy: policy, spec: complete.Spec, recommended: recommended, now: now}
	r.invalid = complete.Validate().ToAggregate()
	if r.invalid == nil {
		r.selector, r.invalid = metav1.LabelSelectorAsSelector(r.spec.Selector)
	}
	r.spec.Paused = r.spec.Paused || r.invalid != nil
	r.status = v1.ScalingPolicyStatus{ObservedGeneration: policy.Generation, Revision: revision(complete)}
	if r.status.Revision == policy.Status.Revision {
		r.status.Canary = policy.Status.Canary
	}
	return r
}

// revision leaves out what sets only the pace, so that a pause does not undo a canary's verdict.
func revision(policy *v1.ScalingPolicy) string {
	spec := policy.Spec
	spec.Paused, spec.Budget = false, v1.PolicyBudget{}
	text, _ := json.Marshal(spec) // It was read from JSON.
	sum := sha256.Sum256(append(text, policy.UID...))
	return hex.EncodeToString(sum[:6])
}

func (r *rollout) selects(vm *v1.VirtualMachine) bool {
	if r.invalid != nil {
		return vm.Status.Policy != nil && vm.Status.Policy.UID == r.policy.UID
	}
	return r.selector.Matches(labels.Set(vm.Labels))
}

func (r *rollout) add(vm *v1.VirtualMachine) {
	m := &member{vm: vm}
	if was := vm.Status.Policy; was != nil && was.UID == r.policy.UID {
		m.applied = *was
	} else if was != nil {
		m.applied.Reverted = was.Reverted
	}
	m.applied.Name, m.applied.UID, m.applied.Mode = r.policy.Name, r.policy.UID, r.spec.Mode
	r.members = append(r.members, m)
}

func (r *rollout) advance() {
	for _, m := range r.members {
		r.withdraw(m)
	}
	r.judgeCanaries()
	for _, m := range r.members {
		r.observe(m)
		r.assess(m)
	}
	due := r.those(stateDue)
	if r.onTrial() {
		due = due[:r.canariesLacking(len(due))]
	}
	if !r.spec.Paused {
		r.spend(due)
	}
	r.sumUp()
}

// those returns the members in a state, in an order that stays the same as others come and go.
func (r *rollout) those(s state) (found []*member) {
	for _, m := range r.members {
		if m.state == s {
			sum := sha256.Sum256([]byte(r.policy.Name + "/" + m.vm.Name))
			m.rank = binary.BigEndian.Uint64(sum[:])
			found = append(found, m)
		}
	}
	slices.SortFunc(found, func(a, b *member) int { return cmp.Compare(a.rank, b.rank) })
	return found
}

// spend changes as many as the budget allows. What is spent is read from the VMs, so it is
// recorded in the same write as the change, and a write that fails costs nothing.
func (r *rollout) spend(due []*member) {
	left, cycle := int(*r.spec.Budget.VMs), r.spec.Budget.Cycle.Duration
	refill := r.now.Add(cycle)
	for _, m := range r.members {
		if at := m.applied.ChangeTime; at != nil && at.Add(cycle).After(r.now) {
			left, refill = left-1, earlier(refill, at.Add(cycle))
		}
	}
	for i, m := range due {
		if i >= left {
			r.lookAgainAt(refill)
			return
		}
		// A revert is written, and told, before anything else is tried.
		if m.event.reason == "" {
			r.apply(m)
		}
	}
}

func (r *rollout) lookAgainAt(t time.Time) {
	if t.After(r.now) {
		r.again = earlier(r.again, t)
	}
}

func (r *rollout) sumUp() {
	s := &r.status
	var count [states]int32
	var observed int32
	for _, m := range r.members {
		count[m.state]++
		if m.applied.Observation != nil {
			observed++
		}
	}
	s.Selected, s.Applied, s.Reverted = int32(len(r.members)), count[stateApplied], count[stateReverted]

	var parts []string
	say := func(n int32, what string) {
		if n > 0 {
			parts = append(parts, fmt.Sprint(what, ": ", n))
		}
	}
	say(observed, "under observation")
	say(count[stateDue], "waiting for their turn")
	say(count[stateNotYet], "not ready for a change")
	say(count[stateSkipped], "left as they are")
	say(count[stateReverted], "reverted")
	s.Message = strings.Join(parts, "; ")

	switch {
	case r.invalid != nil:
		s.Phase, s.Message = v1.PolicyPaused, "the spec is not valid: "+r.invalid.Error()
	case s.Canary.Harm != "":
		s.Phase, s.Message = v1.PolicyReverted, s.Canary.Harm+"; change the spec to try again"
	case r.spec.Paused:
		s.Phase = v1.PolicyPaused
	case r.onlyWatches():
		s.Phase, s.Message = v1.PolicyWatching, ""
	case r.onTrial():
		s.Phase = v1.PolicyInCanary
	case observed+count[stateDue]+count[stateNotYet] > 0:
		s.Phase = v1.PolicyRollingOut
	default:
		s.Phase = v1.PolicyComplete
	}
	if len(r.members) == 0 && s.Message == "" {
		s.Message = "the selector matches no VM, or only those of older policies"
	}
}

func (r *rollout) onlyWatches() bool {
	return r.spec.Mode == v1.ModeObserve || r.spec.Mode == v1.ModeRecommend
}

func (r *rollout) givesAutoscaling() bool {
	return r.spec.Mode == v1.ModeCanary || r.spec.Mode == v1.ModeAuto
}
