package usage

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// heard keeps the boots of each VM until they are stored, since a runner takes its history with it.
type heard struct {
	mu   sync.Mutex
	byVM map[types.NamespacedName][]boot
}

// note reports whether a runner has said something new.
func (h *heard) note(vm types.NamespacedName, o runnerapi.Observed) bool {
	if !o.Measured() || o.Phase == runnerapi.Moved {
		return false
	}
	b := boot{id: o.Usage.Boot, use: *o.Usage.History, ended: o.Phase == runnerapi.Ended}
	h.mu.Lock()
	defer h.mu.Unlock()
	boots := h.byVM[vm]
	i := slices.IndexFunc(boots, func(known boot) bool { return known.id == b.id })
	switch {
	case i < 0 && h.byVM == nil:
		h.byVM = map[types.NamespacedName][]boot{vm: {b}}
	case i < 0:
		h.byVM[vm] = append(boots, b)
	case b.use.Watched > boots[i].use.Watched || b.use.KilledAt > boots[i].use.KilledAt || b.ended && !boots[i].ended:
		boots[i] = b
	default:
		return false
	}
	return true
}

func (h *heard) of(vm types.NamespacedName) []boot {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.byVM[vm])
}

// drop forgets the first boots of a VM, as far as nothing new has been heard of them.
func (h *heard) drop(vm types.NamespacedName, done []boot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byVM[vm] = slices.DeleteFunc(h.byVM[vm], func(b boot) bool {
		return slices.ContainsFunc(done, func(d boot) bool { return d.id == b.id && d.ended == b.ended })
	})
	if len(h.byVM[vm]) == 0 {
		delete(h.byVM, vm)
	}
}
