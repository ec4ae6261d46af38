package pod

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Bounds are what the API server demands of the resources of a namespace's containers. The zero value demands nothing.
//
// A pod meets them by requesting more than it needs, and by giving up limits that it can do without. It never has less
// than its guest needs: that is left for the API server to refuse.
type Bounds struct {
	// KeepsMemoryLimit means that a running container's memory limit cannot be lowered, as in Kubernetes 1.33.
	KeepsMemoryLimit bool

	ranges []string
	// helperMin is part of runnerMin, which also has the minimum for a whole pod.
	runnerMin, helperMin corev1.ResourceList
	max, podMax, ratio   corev1.ResourceList
	// limited has the resources that must have a limit, with the default if there is one.
	limited corev1.ResourceList
}

// NewBounds returns the strictest of the bounds that a namespace's LimitRanges and ResourceQuotas set.
func NewBounds(ranges []corev1.LimitRange, quotas []corev1.ResourceQuota) (b Bounds) {
	for _, r := range ranges {
		b.ranges = append(b.ranges, r.Name)
		for _, item := range r.Spec.Limits {
			switch item.Type {
			case corev1.LimitTypeContainer:
				b.helperMin, b.max = merge(b.helperMin, item.Min, maxQuantity), merge(b.max, item.Max, minQuantity)
			case corev1.LimitTypePod:
				b.podMax = merge(b.podMax, item.Max, minQuantity)
			default:
				continue
			}
			b.runnerMin = merge(b.runnerMin, item.Min, maxQuantity)
			// A pod is within a ratio if each of its containers is.
			b.ratio = merge(b.ratio, item.MaxLimitRequestRatio, minQuantity)
			b.limited = merge(b.limited, item.Default, maxQuantity)
		}
	}
	needLimit := slices.Concat(slices.Collect(maps.Keys(b.podMax)), slices.Collect(maps.Keys(b.ratio)))
	for _, q := range quotas {
		if _, counted := q.Spec.Hard[corev1.ResourceLimitsMemory]; counted {
			needLimit = append(needLimit, corev1.ResourceMemory)
		}
	}
	for _, name := range needLimit {
		b.limited = merge(b.limited, corev1.ResourceList{name: {}}, maxQuantity)
	}
	slices.Sort(b.ranges)
	return b
}

// merge returns a with the entries of b, and picks between those that both have.
func merge(
	a, b corev1.ResourceList, pick func(resource.Quantity, ...resource.Quantity) resource.Quantity,
) corev1.ResourceList {
	merged := corev1.ResourceList{}
	maps.Copy(merged, a)
	for name, q := range b {
		if other, both := merged[name]; both {
			q = pick(other, q)
		}
		merged[name] = q
	}
	return merged
}

var fromLimitRange = regexp.MustCompile(`(usage|ratio) per (Container|Pod) is `)

// Explain names the LimitRanges in a refusal that came from one, which the API server does not.
func (b Bounds) Explain(why *runnerapi.Problem) *runnerapi.Problem {
	if why == nil || !fromLimitRange.MatchString(why.Message) {
		return why
	}
	return &runnerapi.Problem{
		Reason: why.Reason, Message: why.Message + " (see LimitRange " + strings.Join(b.ranges, ", ") + ")",
	}
}

// runner returns Resources within the bounds. The CPU for a copy is only what they leave room for.
func (b Bounds) runner(
	vm *v1.VirtualMachine, base corev1.ResourceRequirements, size runnerapi.Size, copying bool,
) corev1.ResourceRequirements {
	if _, limited := b.limited[corev1.ResourceMemory]; limited {
		base.Limits = merge(base.Limits, corev1.ResourceList{corev1.ResourceMemory: {}}, maxQuantity)
	}
	r := b.raise(Resources(vm, base, size, false), b.runnerMin)
	if copying {
		const name = corev1.ResourceCPU
		wanted := minQuantity(Resources(vm, base, size, true).Limits[name], b.ceilings(name)...)
		if ratio, bounded := b.ratio[name]; bounded {
			most := r.Requests.Cpu().MilliValue() * ratio.MilliValue() / 1000
			for exceeds(most, r.Requests.Cpu().MilliValue(), ratio) {
				most--
			}
			wanted = minQuantity(wanted, cpu(units.MilliCPU(most)))
		}
		r.Limits[name] = maxQuantity(r.Limits[name], wanted)
	}
	return r
}

// ceilings returns the maximums for the runner's limit, of which a pod's must leave room for both helpers.
func (b Bounds) ceilings(name corev1.ResourceName) (all []resource.Quantity) {
	if most, bounded := b.max[name]; bounded {
		all = append(all, most)
	}
	if most, bounded := b.podMax[name]; bounded {
		most = most.DeepCopy()
		helper := b.Helper(helperResources()).Limits[name]
		most.Sub(helper)
		most.Sub(helper)
		all = append(all, most)
	}
	return all
}

// Helper returns the resources of a container that runs no guest, within the bounds. Where they allow it, its limits
// stay above its requests.
func (b Bounds) Helper(r corev1.ResourceRequirements) corev1.ResourceRequirements {
	r = *r.DeepCopy()
	for _, name := range resizable {
		if _, limited := r.Limits[name]; !limited {
			continue
		}
		twice := b.helperMin[name].DeepCopy()
		twice.Add(b.helperMin[name])
		r.Limits[name] = maxQuantity(r.Limits[name], twice)
		if most, bounded := b.max[name]; bounded {
			r.Limits[name], r.Requests[name] = minQuantity(r.Limits[name], most), minQuantity(r.Requests[name], most)
		}
	}
	return b.raise(r, b.helperMin)
}

// FitHelpers brings a pod's helper containers within the bounds. The API server checks them at each resize, also
// against a LimitRange that is newer than the pod.
func (b Bounds) FitHelpers(p *corev1.Pod) {
	for i, c := range p.Spec.Containers {
		if c.Name == runnerpod.DiskContainer || c.Name == runnerpod.KernelContainer {
			p.Spec.Containers[i].Resources = b.Helper(c.Resources)
		}
	}
}

// raise returns r with the CPU and memory that the minimums and the ratios demand.
func (b Bounds) raise(r corev1.ResourceRequirements, least corev1.ResourceList) corev1.ResourceRequirements {
	r = *r.DeepCopy()
	for _, name := range resizable {
		b.raiseOne(r, name, least[name])
	}
	return r
}

func (b Bounds) raiseOne(r corev1.ResourceRequirements, name corev1.ResourceName, least resource.Quantity) {
	request, requested := r.Requests[name]
	if !requested {
		return
	}
	r.Requests[name] = maxQuantity(request, least)
	limit, limited := r.Limits[name]
	if !limited {
		return
	}
	limit = maxQuantity(limit, r.Requests[name])
	r.Limits[name] = limit
	if ratio, bounded := b.ratio[name]; bounded {
		r.Requests[name] = maxQuantity(r.Requests[name], minQuantity(limit, leastRequest(name, limit, ratio)))
	}
}

// leastRequest returns the smallest request, in millicores or whole mebibytes, that a ratio allows for a limit.
func leastRequest(name corev1.ResourceName, limit, ratio resource.Quantity) resource.Quantity {
	step := int64(units.MiB) * 1000
	if name == corev1.ResourceCPU {
		step = 1
	}
	steps := int64(float64(limit.MilliValue()/step) / ratio.AsApproximateFloat64())
	for exceeds(limit.MilliValue(), steps*step, ratio) {
		steps++
	}
	if name == corev1.ResourceCPU {
		return cpu(units.MilliCPU(steps))
	}
	return v1.Quantity(units.Bytes(steps) * units.MiB)
}

// exceeds rounds as the API server does, for which 2007m over 1000m is more than a ratio of 2.007.
func exceeds(limit, request int64, ratio resource.Quantity) bool {
	return float64(limit)/float64(request)*1000 > float64(ratio.MilliValue())
}

// limitStorage gives the runner a limit of ephemeral storage that fits the VM's disks, where it would otherwise get a
// default. The kubelet evicts a pod that exceeds its limit.
func (b Bounds) limitStorage(r corev1.ResourceRequirements, vm *v1.VirtualMachine) {
	const name = corev1.ResourceEphemeralStorage
	byDefault, limited := b.limited[name]
	if _, own := r.Limits[name]; limited && !own {
		r.Limits[name] = minQuantity(maxQuantity(v1.Quantity(mostStored(&vm.Spec)), byDefault), b.ceilings(name)...)
		// Without a request, Kubernetes would take the limit for one.
		r.Requests[name] = minQuantity(r.Requests[name], r.Limits[name])
		if request, own := vm.Spec.PodResources.Requests[name]; own {
			r.Requests[name] = request
		}
	}
	b.raiseOne(r, name, b.runnerMin[name])
}

// StorageCap returns a LimitRange's maximum of ephemeral storage, if the VM's local disks can hold more than that.
func (b Bounds) StorageCap(vm *v1.VirtualMachine) (resource.Quantity, bool) {
	needed := v1.Quantity(mostStored(&vm.Spec))
	most := minQuantity(needed, b.ceilings(corev1.ResourceEphemeralStorage)...)
	return most, most.Cmp(needed) < 0
}

func minQuantity(first resource.Quantity, others ...resource.Quantity) resource.Quantity {
	return slices.MinFunc(append([]resource.Quantity{first}, others...), func(a, b resource.Quantity) int {
		return a.Cmp(b)
	})
}
