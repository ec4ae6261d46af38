package pod

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

var resizable = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

// ledger is what a runner's container asks for, and what the kubelet says that it has.
type ledger struct {
	vm            *v1.VirtualMachine
	asked, actual corev1.ResourceRequirements
	// failed means that the kubelet has room for what is asked, and cannot apply it.
	failed bool
}

func readLedger(vm *v1.VirtualMachine, p *corev1.Pod) ledger {
	// Until the kubelet says what the container has, that is what it was made with.
	l := ledger{vm: vm, asked: Runner(p).Resources, actual: Runner(p).Resources}
	problem := ResizeProblem(p)
	l.failed = problem != nil && !NodeIsFull(problem)
	if s := runnerStatus(p); s != nil && s.Resources != nil && s.Resources.Requests != nil {
		l.actual = *s.Resources.DeepCopy()
		// A request is the kubelet's entry in its ledger, which it reports half a second
		// sooner. A limit counts only once the container has it.
		maps.Copy(l.actual.Requests, s.AllocatedResources)
	}
	return l
}

func (l ledger) resources(size runnerapi.Size, migrating bool) corev1.ResourceRequirements {
	return Resources(l.vm, l.asked, size, migrating)
}

// asks reports whether the pod's spec has that much of a resource.
func (l ledger) asks(r corev1.ResourceRequirements, name corev1.ResourceName) bool {
	return covers(l.asked, r, name)
}

// holds reports whether its container has it too.
func (l ledger) holds(r corev1.ResourceRequirements, name corev1.ResourceName) bool {
	return l.asks(r, name) && covers(l.actual, r, name)
}

// largest returns the most of each resource, up to limit, that reached is true of. It searches
// because overcommit, rounding and floors leave Resources without an inverse.
func (l ledger) largest(
	limit runnerapi.Size, reached func(corev1.ResourceRequirements, corev1.ResourceName) bool,
) runnerapi.Size {
	slot := l.vm.Spec.Guest.Memory(1)
	millis := sort.Search(int(limit.CPU), func(n int) bool {
		return !reached(l.resources(runnerapi.Size{CPU: units.MilliCPU(n + 1)}, false), corev1.ResourceCPU)
	})
	slots := sort.Search(int(limit.Memory.RoundUp(slot)/slot), func(n int) bool {
		return !reached(l.resources(runnerapi.Size{Memory: min(units.Bytes(n+1)*slot, limit.Memory)}, false),
			corev1.ResourceMemory)
	})
	return runnerapi.Size{CPU: units.MilliCPU(millis), Memory: units.Bytes(slots) * slot}.Min(limit)
}

// admitted returns held with what the kubelet has found room for, up to limit, although the
// container's limits have yet to follow. A request that held needs anyway is no sign of that.
func (l ledger) admitted(held, limit runnerapi.Size) runnerapi.Size {
	before := l.resources(held, false)
	return held.Max(l.largest(limit, func(r corev1.ResourceRequirements, name corev1.ResourceName) bool {
		return !requests(before, l.actual, name) && l.asks(r, name) && requests(l.actual, r, name)
	}))
}

// Holds reports whether a pod has room for a VM of that size.
func Holds(vm *v1.VirtualMachine, p *corev1.Pod, size runnerapi.Size) bool {
	l := readLedger(vm, p)
	return l.largest(size, l.holds) == size
}

// occupied returns what a guest has, or is being given.
func occupied(p *corev1.Pod, observed runnerapi.Resources) runnerapi.Size {
	return cmp.Or(observed.Requested, Usage(p)).
		Max(runnerapi.Size{CPU: observed.CPU, Memory: max(observed.PluggedMemory, observed.OnlineMemory)})
}

// covers reports whether a has as much of a resource as b.
func covers(a, b corev1.ResourceRequirements, name corev1.ResourceName) bool {
	limit, limited := a.Limits[name]
	return requests(a, b, name) && (!limited || limit.Cmp(b.Limits[name]) >= 0)
}

// requests reports whether a requests as much of a resource as b.
func requests(a, b corev1.ResourceRequirements, name corev1.ResourceName) bool {
	request := a.Requests[name]
	return request.Cmp(b.Requests[name]) >= 0
}

// infeasible reports whether the kubelet's last word was that the node is too small. A quota
// does not count what such a pod asks for. So the pod first goes back to what it has, and asks
// for more when the kubelet has taken the condition away.
func infeasible(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodResizePending && c.Reason == corev1.PodReasonInfeasible
	})
}

// current reports whether a condition holds of the pod's latest spec.
func current(p *corev1.Pod, c corev1.PodCondition) bool {
	return c.Status == corev1.ConditionTrue && (c.ObservedGeneration == 0 || c.ObservedGeneration == p.Generation)
}

// ResizeProblem returns why the kubelet has not given the pod its size, if it has said.
func ResizeProblem(p *corev1.Pod) *runnerapi.Problem {
	for _, c := range p.Status.Conditions {
		switch {
		case !current(p, c):
		case lacksDaemon(c):
			return &runnerapi.Problem{
				Reason:  c.Reason,
				Message: "node " + p.Spec.NodeName + " cannot resize VMs while Bellows's node daemon is not running there",
			}
		case c.Type == corev1.PodResizePending:
			return &runnerapi.Problem{
				Reason:  cmp.Or(c.Reason, corev1.PodReasonDeferred),
				Message: "node " + p.Spec.NodeName + " has no room: " + c.Message,
			}
		case c.Type == corev1.PodResizeInProgress && c.Reason == corev1.PodReasonError:
			return &runnerapi.Problem{Reason: v1.ReasonKubeletError, Message: "the pod cannot be resized: " + c.Message}
		}
	}
	return nil
}

// NodeIsFull reports whether a problem is one that another node might not have.
func NodeIsFull(p *runnerapi.Problem) bool {
	return p != nil && (p.Reason == corev1.PodReasonDeferred || p.Reason == corev1.PodReasonInfeasible)
}
