package fleet

import (
	"cmp"
	"maps"
	"slices"

	"github.com/bellows-vm/bellows/proto/units"
)

// margin keeps a node that receives a VM this far below the watermark, so that the next small
// growth does not make it the hot one.
const margin = 0.05

// departure is a VM that is to leave a hot node.
type departure struct {
	guest
	to string
}

func share(capacity size, fraction float64) size {
	return size{
		CPU: units.MilliCPU(float64(capacity.CPU) * fraction), Memory: units.Bytes(float64(capacity.Memory) * fraction),
	}
}

// excess is what a node has above the watermark.
func (n *node) excess(watermark float64) size { return n.load.Sub(share(n.capacity, watermark)) }

// fullness is the greater of the shares of a node's CPU and memory, with that weight added.
func (n *node) fullness(more weight) float64 {
	load := n.load.Add(more.load)
	return max(float64(load.CPU)/float64(max(n.capacity.CPU, 1)), float64(load.Memory)/float64(max(n.capacity.Memory, 1)))
}

// shed returns the moves that bring a node down to the watermark, or none if no moves would, and
// books them on the nodes.
func shed(hot *node, guests []guest, nodes map[string]*node, watermark float64) (plan []departure) {
	guests = slices.DeleteFunc(slices.Clone(guests), func(g guest) bool {
		return coolest(g, hot, nodes, nil, watermark) == nil
	})
	for {
		chosen := cheapest(guests, hot.excess(watermark), func(g guest) size { return g.load })
		// The largest is the hardest to place.
		slices.SortStableFunc(chosen, func(a, b guest) int { return cmp.Compare(cost(b), cost(a)) })
		booked := map[string]weight{}
		plan = nil
		for _, g := range chosen {
			to := coolest(g, hot, nodes, booked, watermark)
			if to == nil {
				guests = slices.DeleteFunc(guests, func(o guest) bool { return o.VirtualMachine == g.VirtualMachine })
				break
			}
			booked[to.Name], plan = booked[to.Name].plus(g.weight), append(plan, departure{g, to.Name})
		}
		if len(plan) == len(chosen) {
			break
		}
	}
	for _, d := range plan {
		hot.weight, nodes[d.to].weight = hot.less(d.weight), nodes[d.to].plus(d.weight)
	}
	return plan
}

// coolest returns the node that is the least full once it has the guest, of those that stay below the watermark.
func coolest(g guest, hot *node, nodes map[string]*node, booked map[string]weight, watermark float64) (best *node) {
	may, least := placeable(g.VirtualMachine, hot.Node), watermark-margin
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		n, more := nodes[name], booked[name].plus(g.weight)
		if full := n.fullness(more); n != hot && full < least && n.capacity.Covers(n.reserved.Add(more.reserved)) &&
			n.hasStorageFor(g.VirtualMachine) && may(n.Node) {
			best, least = n, full
		}
	}
	return best
}
