package netdev

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// elementsAtOnce keeps a message within netlink's 64 KiB for an attribute.
const elementsAtOnce = 500

func (t *Table) set(s *nftables.Set, elements []nftables.SetElement) {
	t.sets++
	s.Table, s.Name = t.table, fmt.Sprint("set-", t.sets)
	t.err = errors.Join(t.err, t.conn.AddSet(s, nil))
	for some := range slices.Chunk(elements, elementsAtOnce) {
		t.err = errors.Join(t.err, t.conn.SetAddElements(s, some))
	}
}

// Addresses is a set of IPv4 addresses in a table.
type Addresses struct{ set *nftables.Set }

// Addresses adds a set.
func (t *Table) Addresses(addresses []netip.Addr) Addresses {
	s := &nftables.Set{KeyType: nftables.TypeIPAddr}
	var elements []nftables.SetElement
	for _, a := range addresses {
		elements = append(elements, nftables.SetElement{Key: a.AsSlice()})
	}
	t.set(s, elements)
	return Addresses{s}
}

// Have matches a packet whose field is in the set.
func (a Addresses) Have(f Field) Exprs {
	return Exprs{f.load, &expr.Lookup{SourceRegister: 1, SetName: a.set.Name, SetID: a.set.ID}}
}

// Branch adds a chain that only other chains lead to.
func (t *Table) Branch(name string) Chain { return t.chain(&nftables.Chain{Name: name}) }

// ByInterface goes to the branch, if any, for the interface in InputName or OutputName.
func (t *Table) ByInterface(f Field, branches map[string]string) Exprs {
	return dispatch(t, f, nftables.TypeIFName, branches, func(name string) []byte {
		return append([]byte(name), make([]byte, unix.IFNAMSIZ-len(name))...)
	})
}

// ByAddress goes to the branch, if any, for the address in a field.
func (t *Table) ByAddress(f Field, branches map[netip.Addr]string) Exprs {
	return dispatch(t, f, nftables.TypeIPAddr, branches, netip.Addr.AsSlice)
}

func dispatch[K comparable](
	t *Table, f Field, keyType nftables.SetDatatype, branches map[K]string, encode func(K) []byte,
) Exprs {
	s := &nftables.Set{KeyType: keyType, DataType: nftables.TypeVerdict, IsMap: true}
	var elements []nftables.SetElement
	for key, branch := range branches {
		elements = append(elements,
			nftables.SetElement{Key: encode(key), VerdictData: &expr.Verdict{Kind: expr.VerdictGoto, Chain: branch}})
	}
	t.set(s, elements)
	return Exprs{f.load, &expr.Lookup{SourceRegister: 1, IsDestRegSet: true, SetName: s.Name, SetID: s.ID}}
}
