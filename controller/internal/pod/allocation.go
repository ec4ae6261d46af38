package pod

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

var resizable = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

// allocation is what a runner's container requests, and what the kubelet reports that it has.
type allocation struct {
	vm           *v1.VirtualMachine
	bounds       Bounds
	spec, actual corev1.ResourceRequirements
	// failed means that the kubelet has accepted the request, but cannot apply it.
	failed bool
}

func readAllocation(vm *v1.VirtualMachine, p *corev1.Pod, bounds Bounds) allocation {
	// Until the kubelet reports otherwise, the container has what it was created with.
	a := allocation{vm: vm, bounds: bounds, spec: Runner(p).Resources, actual: Runner(p).Resources}
	problem := ResizeProblem(p)
	a.failed = problem != nil && !NodeIsFull(problem)
	if s := runnerStatus(p); s != nil && s.Resources != nil && s.Resources.Requests != nil {
		a.actual = *s.Resources.DeepCopy()
		// A request counts once the kubelet has allocated it, which it reports half a second sooner. A limit counts only
		// once it is applied to the container.
		maps.Copy(a.actual.Requests, s.AllocatedResources)
	}
	return a
}

// needs returns the least with which the guest can have that size.
func (a allocation) needs(size runnerapi.Size) corev1.ResourceRequirements {
	return Resources(a.vm, a.spec, size, false)
}

// resources returns what to request for that size.
func (a allocation) resources(size runnerapi.Size, copying bool) corev1.ResourceRequirements {
	if equality.Semantic.DeepEqual(Resources(a.vm, a.spec, size, copying), a.spec) {
		// A LimitRange that is newer than the pod is no reason to resize it.
		return *a.spec.DeepCopy()
	}
	r := a.bounds.runner(a.vm, a.spec, size, copying)
	limit, limited := r.Limits[corev1.ResourceMemory]
	switch {
	case !limited:
		return r
	case a.bounds.KeepsMemoryLimit:
		limit = maxQuantity(limit, *a.spec.Limits.Memory())
	case r.Limits.Cpu().Cmp(*a.actual.Limits.Cpu()) > 0:
		// The kubelet applies no part of a resize whose memory limit is below the usage, which counts the host's cache
		// of the VM's disks. So more CPU comes first.
		limit = maxQuantity(limit, *a.actual.Limits.Memory())
	}
	r.Limits[corev1.ResourceMemory] = limit
	return a.bounds.raise(r, nil)
}

// specCovers reports whether the pod's spec has at least as much of a resource as r.
func (a allocation) specCovers(r corev1.ResourceRequirements, name corev1.ResourceName) bool {
	return coversRequestAndLimit(a.spec, r, name)
}

// containerCovers reports whether both the spec and the running container have at least as much of a resource as r.
func (a allocation) containerCovers(r corev1.ResourceRequirements, name corev1.ResourceName) bool {
	return a.specCovers(r, name) && coversRequestAndLimit(a.actual, r, name)
}

// largestSize returns the largest size, up to limit, whose resources satisfy reached. It searches, because overcommit,
// rounding and minimums leave Resources without an inverse.
func (a allocation) largestSize(
	limit runnerapi.Size, reached func(corev1.ResourceRequirements, corev1.ResourceName) bool,
) runnerapi.Size {
	slot := a.vm.Spec.Guest.Memory(1)
	millis := sort.Search(int(limit.CPU), func(n int) bool {
		return !reached(a.needs(runnerapi.Size{CPU: units.MilliCPU(n + 1)}), corev1.ResourceCPU)
	})
	slots := sort.Search(int(limit.Memory.RoundUp(slot)/slot), func(n int) bool {
		return !reached(a.needs(runnerapi.Size{Memory: min(units.Bytes(n+1)*slot, limit.Memory)}), corev1.ResourceMemory)
	})
	return runnerapi.Size{CPU: units.MilliCPU(millis), Memory: units.Bytes(slots) * slot}.Min(limit)
}

// allocatedSize returns the largest size, from applied to limit, whose requests the kubelet has allocated,
// even if the container's limits lag. Only an allocation above the requests for applied counts.
func (a allocation) allocatedSize(applied, limit runnerapi.Size) runnerapi.Size {
	before := a.resources(applied, false)
	return applied.Max(a.largestSize(limit, func(r corev1.ResourceRequirements, name corev1.ResourceName) bool {
		r = a.bounds.raise(r, a.bounds.runnerMin)
		return !coversRequest(before, a.actual, name) && a.specCovers(r, name) && coversRequest(a.actual, r, name)
	}))
}

// Fits reports whether a VM of that size fits in a pod's current resources.
func Fits(vm *v1.VirtualMachine, p *corev1.Pod, size runnerapi.Size) bool {
	a := readAllocation(vm, p, Bounds{})
	return a.largestSize(size, a.containerCovers) == size
}

// guestSize returns what a guest has, or is being given.
func guestSize(p *corev1.Pod, observed runnerapi.Resources) runnerapi.Size {
	return cmp.Or(observed.Requested, AnnotatedSize(p)).
		Max(runnerapi.Size{CPU: observed.CPU, Memory: max(observed.PluggedMemory, observed.OnlineMemory)})
}

// coversRequestAndLimit reports whether a has as much of a resource as b.
func coversRequestAndLimit(a, b corev1.ResourceRequirements, name corev1.ResourceName) bool {
	limit, limited := a.Limits[name]
	return coversRequest(a, b, name) && (!limited || limit.Cmp(b.Limits[name]) >= 0)
}

// coversRequest reports whether a requests as much of a resource as b.
func coversRequest(a, b corev1.ResourceRequirements, name corev1.ResourceName) bool {
	request := a.Requests[name]
	return request.Cmp(b.Requests[name]) >= 0
}

// infeasible reports whether the kubelet's last answer was that the node is too small. A quota does not count what
// such a pod requests. So the pod first goes back to what it has, and requests more once the kubelet has removed
// the condition.
func infeasible(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodResizePending && c.Reason == corev1.PodReasonInfeasible
	})
}

// isCurrent reports whether a condition is true for the pod's latest spec.
func isCurrent(p *corev1.Pod, c corev1.PodCondition) bool {
	return c.Status == corev1.ConditionTrue && (c.ObservedGeneration == 0 || c.ObservedGeneration == p.Generation)
}

// ResizeProblem returns the kubelet's reason for not resizing the pod, or nil.
func ResizeProblem(p *corev1.Pod) *runnerapi.Problem {
	for _, c := range p.Status.Conditions {
		switch {
		case !isCurrent(p, c):
		case lacksDaemon(c):
			return &runnerapi.Problem{
				Reason:  c.Reason,
				Message: "node " + p.Spec.NodeName + " cannot resize VMs while Bellows's node daemon is not running there",
			}
		case c.Type == corev1.PodResizePending:
			return &runnerapi.Problem{
				Reason:  cmp.Or(c.Reason, corev1.PodReasonDeferred),
				Message: "node " + p.Spec.NodeName + " has too little free capacity: " + c.Message,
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

// lacksDaemon reports whether the kubelet has deferred a resize because the node daemon's devices are missing. The
// kubelet names the resource only in its message.
func lacksDaemon(c corev1.PodCondition) bool {
	return c.Type == corev1.PodResizePending && c.Reason == corev1.PodReasonDeferred &&
		(strings.Contains(c.Message, runnerpod.DevicesResource) || strings.Contains(c.Message, runnerpod.DiskHelperResource))
}

// WaitsForDaemon reports whether that was the kubelet's latest answer, even if to an earlier request.
func WaitsForDaemon(p *corev1.Pod) bool { return slices.ContainsFunc(p.Status.Conditions, lacksDaemon) }

// RetryResize returns resources that make the kubelet reconsider a resize that it deferred while the node daemon
// was down, or nil. The kubelet does not retry when the daemon returns, but only after three minutes or when the
// request changes. So this adds one byte.
func RetryResize(p *corev1.Pod) *corev1.ResourceRequirements {
	if !slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return isCurrent(p, c) && lacksDaemon(c)
	}) {
		return nil
	}
	r := Runner(p).Resources.DeepCopy()
	// The limit, if any, may equal the request, and must not fall below it.
	for _, list := range []corev1.ResourceList{r.Requests, r.Limits} {
		if memory, set := list[corev1.ResourceMemory]; set {
			list[corev1.ResourceMemory] = *resource.NewQuantity(memory.Value()+1, resource.BinarySI)
		}
	}
	return r
}
