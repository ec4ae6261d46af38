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

// Listener is the IPv4 address encoded in a frame's destination MAC address (see MAC).
var Listener = field(expr.PayloadBaseLLHeader, 2, 4)

var protocol = field(expr.PayloadBaseNetworkHeader, 9, 1)

// Endpoint is a server's address, protocol and port.
type Endpoint struct {
	Address netip.Addr
	UDP     bool
	Port    uint16
}

// Endpoints is a set of them in a table.
type Endpoints struct{ set *nftables.Set }

// Endpoints adds a set.
func (t *Table) Endpoints(endpoints []Endpoint) Endpoints {
	s := &nftables.Set{
		KeyType: nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetProto, nftables.TypeInetService),
	}
	var elements []nftables.SetElement
	for _, e := range endpoints {
		elements = append(elements,
			nftables.SetElement{Key: slices.Concat(e.Address.AsSlice(), []byte{transport(e.UDP), 0, 0, 0}, register(e.Port))})
	}
	t.set(s, elements)
	return Endpoints{s}
}

// Have matches an IPv4 packet by the address in a field, its protocol and its destination port.
func (e Endpoints) Have(address Field) Exprs {
	return append(concat(address, protocol, destinationPort), lookup(e.set, false))
}

// ProtocolIs matches the protocol of an IPv4 packet.
func ProtocolIs(number byte) Exprs { return protocol.Is([]byte{number}) }

// SourcePortIs matches the protocol and source port of an IPv4 packet.
func SourcePortIs(udp bool, port uint16) Exprs {
	return append(ProtocolIs(transport(udp)), sourcePort.Is(networkOrder.AppendUint16(nil, port))...)
}

// DestinationPortFrom matches that port and all higher ones.
func DestinationPortFrom(port uint16) Exprs {
	return Exprs{destinationPort.load,
		&expr.Cmp{Op: expr.CmpOpGte, Register: 1, Data: networkOrder.AppendUint16(nil, port)}}
}

// LaterFragment matches a part of an IPv4 packet other than the first, which alone has the ports.
func LaterFragment() Exprs {
	return Exprs{
		field(expr.PayloadBaseNetworkHeader, 6, 2).load,
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 2, Mask: []byte{0x1f, 0xff}, Xor: []byte{0, 0}},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{0, 0}},
	}
}

func transport(udp bool) byte {
	if udp {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}
