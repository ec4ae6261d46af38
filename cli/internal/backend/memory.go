package backend

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// MemorySlots chooses a slot size that divides all three sizes, and is as close to 128Mi as that and the maximum number
// of slots allow.
func MemorySlots(lo, start, hi units.Bytes) (resource.Quantity, v1.MemorySlots, error) {
	var slot units.Bytes
	for size := v1.MemoryBlock; (lo|start|hi)%size == 0 && slot < 128*units.MiB; size *= 2 {
		if hi/size <= v1.MaxMemorySlots {
			slot = size
		}
	}
	if slot == 0 {
		return resource.Quantity{}, v1.MemorySlots{},
			fmt.Errorf("these sizes need more than %d memory slots: use rounder sizes", v1.MaxMemorySlots)
	}
	return v1.Quantity(slot), v1.MemorySlots{Min: int32(lo / slot), Use: int32(start / slot), Max: int32(hi / slot)}, nil
}
