package netdev

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Listener is the IPv4 address from which MAC has made a frame's destination.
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
