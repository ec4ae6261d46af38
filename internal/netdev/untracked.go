package netdev

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// Raw adds a chain that sees arriving packets before connection tracking does.
func (t *Table) Raw(name string) Chain {
	return t.chain(&nftables.Chain{
		Name: name, Hooknum: nftables.ChainHookPrerouting, Type: nftables.ChainTypeFilter,
		Priority: nftables.ChainPriorityRaw,
	})
}

// NoTrack hides a packet from connection tracking, and so from NAT. It belongs in a Raw chain.
func NoTrack() Exprs { return Exprs{&expr.Notrack{}} }
