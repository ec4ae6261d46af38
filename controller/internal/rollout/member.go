package rollout

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// member is a VM that follows a policy.
type member struct {
	vm *v1.VirtualMachine
	// applied becomes its status.policy. What it points to is the cache's: replace that, never change it.
	applied v1.AppliedPolicy
	state   state
	// offer is what it gets when its turn comes.
	offer v1.PolicyEffect
	rank  uint64
	event event
}

// state is where a VM stands with the policy's present revision.
type state int

const (
	// stateSkipped needs no change, or is not the policy's to change.
	stateSkipped state = iota
	// stateNotYet may become due without anyone's help.
	stateNotYet
	stateDue
	stateApplied
	stateReverted
	states
)

func (m *member) is(s state, message string) { m.state, m.applied.Message = s, message }

// withdraw takes away what the VM has overruled, and what the policy's mode no longer gives.
func (r *rollout) withdraw(m *member) {
	a := &m.applied
	if a.Autoscaling != nil && (m.vm.ChoosesAutoscaling() || !r.givesAutoscaling() && !r.spec.Paused) {
		a.Autoscaling, a.Observation, a.Revision = nil, nil, ""
	}
	if r.onlyWatches() && !r.spec.Paused {
		a.WhenNoRoom = ""
	}
	// Or the policy's size would return if the spec went back to what it was.
	if a.SpecSize != nil && !a.SpecSize.Equal(m.vm.Spec.Guest.Size()) {
		a.Size, a.SpecSize = nil, nil
		if a.Autoscaling == nil {
			a.Observation = nil
		}
	}
}

// assess finds a VM's state.
func (r *rollout) assess(m *member) {
	a, g := &m.applied, &m.vm.Spec.Guest
	reverted := slices.IndexFunc(a.Reverted, func(c v1.RevertedChange) bool { return c.Revision == r.status.Revision })
	switch {
	case r.invalid != nil:
		m.is(stateSkipped, "makes no change while its spec is not valid")
	case r.spec.Mode == v1.ModeObserve:
		m.is(stateSkipped, "keeps a history of the VM's use")
	case r.spec.Mode == v1.ModeRecommend:
		m.is(stateSkipped, "recommends sizes")
	case reverted >= 0:
		m.is(stateReverted, "has reverted its change, because "+a.Reverted[reverted].Cause)
	case r.status.Canary.Harm != "":
		m.is(stateSkipped, "makes no change, because its canaries were reverted")
	case r.givesAutoscaling() && m.vm.ChoosesAutoscaling(), m.vm.ChoosesAutoscaling() && m.vm.AutoscalingSettings() != nil:
		if !r.onTrial() && !r.spec.Paused {
			a.WhenNoRoom = r.spec.WhenNoRoom
		}
		m.is(stateSkipped, "leaves autoscaling to the VM's own settings")
	case a.Revision == r.status.Revision:
		r.describeGiven(m)
	case g.Memory(1) <= 0 || g.CPUs.Min == g.CPUs.Max && g.MemorySlots.Min == g.MemorySlots.Max:
		m.is(stateSkipped, "makes no change, because the VM has only one size")
	case m.vm.Status.Phase.Ended():
		m.is(stateSkipped, "makes no change, because the VM has ended")
	case !m.vm.Status.Phase.Live():
		m.is(stateNotYet, "waits for the VM to run")
	case m.vm.Status.Unmeasured:
		m.is(stateNotYet, "waits until the VM's OOM kills are counted, which takes a runner of this release")
	case r.givesAutoscaling():
		r.offerAutoscaling(m)
	default:
		r.offerSize(m)
	}
}

func (r *rollout) offerAutoscaling(m *member) {
	m.offer = m.applied.Effect()
	m.offer.Autoscaling, m.offer.WhenNoRoom = r.spec.Autoscaling.Fit(&m.vm.Spec.Guest), r.spec.WhenNoRoom
	same := func(a *v1.Autoscaling) bool { return a != nil && equality.Semantic.DeepEqual(a, m.offer.Autoscaling) }
	switch {
	case !r.onTrial() && same(m.applied.Autoscaling) && m.applied.WhenNoRoom == m.offer.WhenNoRoom:
		r.settle(m)
	case r.heldOff(m, func(c v1.RevertedChange) bool { return same(c.Autoscaling) }):
	case r.onTrial():
		m.is(stateDue, "waits for the canaries")
	default:
		m.is(stateDue, "waits for its turn")
	}
}

var confidences = []v1.Confidence{v1.ConfidenceLow, v1.ConfidenceMedium, v1.ConfidenceHigh}

func (r *rollout) offerSize(m *member) {
	recommended, g := r.recommended[m.vm.Name], &m.vm.Spec.Guest
	if recommended == nil ||
		slices.Index(confidences, recommended.Confidence) < slices.Index(confidences, r.spec.MinConfidence) {
		m.is(stateNotYet, fmt.Sprintf("waits for a recommendation with confidence %s", r.spec.MinConfidence))
		return
	}
	size := recommended.Start.Fit(g)
	m.offer = v1.PolicyEffect{Size: &size, SpecSize: new(g.Size()), WhenNoRoom: r.spec.WhenNoRoom}
	switch {
	case size.Equal(m.vm.OwnSize()):
		r.settle(m)
	case r.heldOff(m, func(c v1.RevertedChange) bool {
		// Less of what was too little is no better.
		return c.Size != nil && size.CPUs <= c.Size.CPUs && size.Bytes() <= c.Size.Bytes()
	}):
	default:
		m.is(stateDue, "waits for its turn")
	}
}

// settle notes that a VM already has what it is offered, which costs nothing.
func (r *rollout) settle(m *member) {
	m.applied.Revision = r.status.Revision
	if o := m.applied.Observation; o != nil && o.Canary {
		// It was one in an earlier trial.
		m.applied.Observation = o.DeepCopy()
		m.applied.Observation.Canary = false
	}
	r.describeGiven(m)
}

func (r *rollout) apply(m *member) {
	a, s := &m.applied, &m.vm.Status
	o := &v1.PolicyObservation{
		Until: metav1.NewMicroTime(r.now.Add(r.spec.ObservationPeriod.Duration)), Canary: r.onTrial(), Before: a.Effect(),
		OOMKills: s.OOMKills, RestartCount: s.RestartCount, WorkloadRestartCount: s.WorkloadRestartCount,
	}
	if a.Observation != nil {
		// What the VM has now is not proven either.
		o.Before = a.Observation.Before
	}
	a.SetEffect(m.offer)
	a.Revision, a.ChangeTime, a.Observation = r.status.Revision, new(metav1.NewMicroTime(r.now)), o
	r.lookAgainAt(o.Until.Time)
	r.describeGiven(m)
	m.event = event{corev1.EventTypeNormal, "PolicyApplied", fmt.Sprintf("policy %s %s", a.Name, a.Message)}
}

func (r *rollout) describeGiven(m *member) {
	a := &m.applied
	switch {
	case a.Autoscaling != nil:
		m.is(stateApplied, "has turned autoscaling on")
	case a.Size != nil:
		m.is(stateApplied, fmt.Sprintf("has given the VM CPU %s and memory %s", a.Size.CPUs, a.Size.Bytes()))
	default:
		m.is(stateSkipped, "leaves the VM the size in its spec")
	}
	if r.isCanary(m) {
		a.Message += ", and observes the VM as a canary"
	} else if a.Observation != nil {
		a.Message += ", and observes the VM until " + timestamp(a.Observation.Until.Time)
	}
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
