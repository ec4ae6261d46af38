package v1

import "github.com/bellows-vm/bellows/proto/units"

// Fit returns a valid policy's settings as they are valid for a guest: within its bounds, and
// in whole slots. Memory is rounded into the policy's bounds, or up if no slot lies between them.
func (a *Autoscaling) Fit(g *Guest) *Autoscaling {
	fit := a.DeepCopy()
	for _, bound := range []*CPU{&fit.CPU.Min, &fit.CPU.Max} {
		if *bound != 0 {
			*bound = min(max(*bound, g.CPUs.Min), g.CPUs.Max)
		}
	}
	fit.CPU.Step = min(fit.CPU.Step, g.CPUs.Max)

	slot, least, most := g.Memory(1), g.Memory(g.MemorySlots.Min), g.Memory(g.MemorySlots.Max)
	if q := fit.Memory.Min; q != nil {
		least = min(max(units.Bytes(q.Value()).RoundUp(slot), least), most)
		*q = Quantity(least)
	}
	if q := fit.Memory.Max; q != nil {
		*q = Quantity(min(max(units.Bytes(q.Value()).RoundDown(slot), least), most))
	}
	if q := fit.Memory.Headroom; q != nil {
		*q = Quantity(min(units.Bytes(q.Value()).RoundUp(slot), most))
	}
	return fit
}

// Fit returns the nearest size that a guest can have, with memory rounded up.
func (s Size) Fit(g *Guest) Size {
	memory := min(max(s.Bytes().RoundUp(g.Memory(1)), g.Memory(g.MemorySlots.Min)), g.Memory(g.MemorySlots.Max))
	return Size{CPUs: min(max(s.CPUs, g.CPUs.Min), g.CPUs.Max), Memory: Quantity(memory)}
}
