package netdev

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
)

// Table is an nftables table that is being written.
type Table struct {
	conn  nftables.Conn
	table *nftables.Table
}

// NewTable starts a table that will replace any of the same name.
func NewTable(name string) *Table {
	t := &Table{table: &nftables.Table{Name: name, Family: nftables.TableFamilyIPv4}}
	t.conn.AddTable(t.table)
	t.conn.FlushTable(t.table)
	return t
}

// Chain adds a rule, made of parts, to a chain.
type Chain func(parts ...Exprs)

// Filter adds a chain that decides which packets pass a hook.
func (t *Table) Filter(name string, hook *nftables.ChainHook) Chain {
	return t.chain(&nftables.Chain{Name: name, Hooknum: hook, Type: nftables.ChainTypeFilter, Priority: nftables.ChainPriorityFilter})
}

// NAT adds a chain that rewrites addresses at a hook.
func (t *Table) NAT(name string, hook *nftables.ChainHook) Chain {
	priority := nftables.ChainPriorityNATDest
	if hook == nftables.ChainHookPostrouting {
		priority = nftables.ChainPriorityNATSource
	}
	return t.chain(&nftables.Chain{Name: name, Hooknum: hook, Type: nftables.ChainTypeNAT, Priority: priority})
}

func (t *Table) chain(c *nftables.Chain) Chain {
	c.Table = t.table
	t.conn.AddChain(c)
	return func(parts ...Exprs) {
		t.conn.AddRule(&nftables.Rule{Table: t.table, Chain: c, Exprs: slices.Concat(parts...)})
	}
}

// Commit hands what was added so far to the kernel, in one step.
func (t *Table) Commit() error {
	if err := t.conn.Flush(); err != nil {
		return fmt.Errorf("install nftables rules: %w", err)
	}
	return nil
}
