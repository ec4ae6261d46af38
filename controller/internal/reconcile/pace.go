package reconcile

import (
	"cmp"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// sizeInterval spaces out the writes that only follow a VM as it scales itself, or repeat a resize.
const sizeInterval = 2 * time.Second

// pace remembers when one kind of write was last made for each VM.
type pace struct {
	mu   sync.Mutex
	last map[types.NamespacedName]time.Time
}

func (p *pace) note(vm types.NamespacedName, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last == nil {
		p.last = map[types.NamespacedName]time.Time{}
	}
	p.last[vm] = now
}

// due returns when the next may be.
func (p *pace) due(vm types.NamespacedName) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.last[vm].Add(sizeInterval)
}

func (p *pace) forget(vm types.NamespacedName) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.last, vm)
}

// onlySizesDiffer reports whether a change of status is no more than a VM scaling itself.
func onlySizesDiffer(before, after v1.VirtualMachineStatus) bool {
	if before.Autoscaling == nil || after.Autoscaling == nil {
		return false
	}
	after.CPUs, after.MemorySize, after.Resources, after.Autoscaling = before.CPUs, before.MemorySize,
		before.Resources, before.Autoscaling
	return equality.Semantic.DeepEqual(before, after)
}

// usage returns the size to note on a runner's pod. That of a VM that scales itself comes from
// its stored status, and so changes no more often.
func (p *pass) usage(r runner) runnerapi.Size {
	if s := p.stored.Resources; s != nil && p.stored.Autoscaling != nil {
		return runnerapi.Size{CPU: s.CPU.Requested.Milli(), Memory: units.Bytes(s.Memory.Requested.Value())}
	}
	return cmp.Or(r.Observed.Resources.Requested, pod.Usage(r.pod))
}
