package netdev

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
)

// Table is an nftables table that is being written.
type Table struct {
	conn  *nftables.Conn
	table *nftables.Table
	sets  int
	err   error
}

// NewTable starts a table for IPv4 packets that will replace any of the same name.
func NewTable(name string) *Table { return newTable(name, nftables.TableFamilyIPv4) }

// NewIPv6Table is NewTable for IPv6 packets.
func NewIPv6Table(name string) *Table { return newTable(name, nftables.TableFamilyIPv6) }

// NewBridgeTable is NewTable for the frames that bridges see.
func NewBridgeTable(name string) *Table { return newTable(name, nftables.TableFamilyBridge) }

// bufferBytes is large enough for the table of a large fleet, which is one message, and for the replies to it.
const bufferBytes = 16 << 20

func newTable(name string, family nftables.TableFamily) *Table {
	t := &Table{table: &nftables.Table{Name: name, Family: family}}
	t.conn, t.err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
		return errors.Join(c.SetReadBuffer(bufferBytes), c.SetWriteBuffer(bufferBytes))
	}))
	t.conn = cmp.Or(t.conn, &nftables.Conn{})
	// Closing the socket soon after a commit takes tens of milliseconds, and holds up the next commit. Any commit after
	// this opens its own.
	time.AfterFunc(time.Second, func() { _ = t.conn.CloseLasting() })
	// Only a table that exists can be deleted.
	t.conn.AddTable(t.table)
	t.conn.DelTable(t.table)
	t.conn.AddTable(t.table)
	return t
}

// Chain adds a rule, made of parts, to a chain.
type Chain func(parts ...Exprs)

// Filter adds a chain that decides which packets pass a hook.
func (t *Table) Filter(name string, hook *nftables.ChainHook) Chain {
	priority := nftables.ChainPriorityFilter
	if t.table.Family == nftables.TableFamilyBridge {
		// NF_BR_PRI_FILTER_BRIDGED, which comes before br_netfilter rewrites any address.
		priority = nftables.ChainPriorityRef(-200)
	}
	return t.chain(&nftables.Chain{Name: name, Hooknum: hook, Type: nftables.ChainTypeFilter, Priority: priority})
}

// NAT adds a chain that rewrites addresses at a hook.
func (t *Table) NAT(name string, hook *nftables.ChainHook) Chain {
	priority := nftables.ChainPriorityNATDest
	if hook == nftables.ChainHookPostrouting {
		// The first chain to translate a connection wins, and a CNI may translate all that leaves its network.
		priority = nftables.ChainPriorityRef(*nftables.ChainPriorityNATSource - 1)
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
	if t.err == nil {
		t.err = t.conn.Flush()
	}
	if t.err != nil {
		return fmt.Errorf("install nftables rules: %w", t.err)
	}
	return nil
}

// Raw adds a chain that sees arriving packets before connection tracking does.
func (t *Table) Raw(name string) Chain {
	return t.chain(&nftables.Chain{
		Name: name, Hooknum: nftables.ChainHookPrerouting, Type: nftables.ChainTypeFilter,
		Priority: nftables.ChainPriorityRaw,
	})
}

// NoTrack hides a packet from connection tracking, and so from NAT. It belongs in a Raw chain.
func NoTrack() Exprs { return Exprs{&expr.Notrack{}} }
