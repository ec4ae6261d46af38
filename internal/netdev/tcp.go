package netdev

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

var networkOrder = binary.BigEndian

// More fields of an IPv4 packet. Those of its TCP header may follow only IsTCP in a rule.
var (
	TTL       = field(expr.PayloadBaseNetworkHeader, 8, 1)
	TCPWindow = field(expr.PayloadBaseTransportHeader, 14, 2)

	sourcePort      = field(expr.PayloadBaseTransportHeader, 0, 2)
	destinationPort = field(expr.PayloadBaseTransportHeader, 2, 2)
	tcpDataOffset   = field(expr.PayloadBaseTransportHeader, 12, 1)
	tcpFlags        = field(expr.PayloadBaseTransportHeader, 13, 1)
)

// Version is the layout of IPv4 or IPv6.
type Version struct {
	etherType           uint16
	addressType         nftables.SetDatatype
	source, destination Field
	// length counts the payload, and that much of the header.
	length         Field
	headerInLength uint16
}

// The versions.
var (
	IPv4 = &Version{
		unix.ETH_P_IP, nftables.TypeIPAddr, SourceIP, DestinationIP, field(expr.PayloadBaseNetworkHeader, 2, 2), 20,
	}
	IPv6 = &Version{
		unix.ETH_P_IPV6, nftables.TypeIP6Addr, field(expr.PayloadBaseNetworkHeader, 8, 16),
		field(expr.PayloadBaseNetworkHeader, 24, 16), field(expr.PayloadBaseNetworkHeader, 4, 2), 0,
	}
)

// VersionOf returns the version of an address.
func VersionOf(a netip.Addr) *Version {
	if a.Is6() {
		return IPv6
	}
	return IPv4
}

// IsTCP matches TCP over that version, in a table of any kind.
func IsTCP(v *Version) Exprs {
	return Exprs{
		&expr.Meta{Key: expr.MetaKeyPROTOCOL, Register: 1}, equals(networkOrder.AppendUint16(nil, v.etherType)),
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{unix.IPPROTO_TCP}),
	}
}

// HasTCPFlag matches a segment that has any of those flags.
func HasTCPFlag(flags byte) Exprs {
	return Exprs{
		tcpFlags.load,
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{flags}, Xor: []byte{0}},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{0}},
	}
}

// HasTCPData matches a segment that is longer than its headers. nftables cannot subtract, so it
// looks the two lengths up among those that an empty segment can have.
func (t *Table) HasTCPData(v *Version) Exprs {
	const leastWords, mostWords = 5, 15
	s := &nftables.Set{KeyType: nftables.MustConcatSetType(nftables.TypeInetService, nftables.TypeInetProto)}
	var empty []nftables.SetElement
	for words := byte(leastWords); words <= mostWords; words++ {
		// The last bit beside the data offset belongs to accurate ECN.
		for _, offset := range []byte{words << 4, words<<4 | 1} {
			length := register(v.headerInLength + 4*uint16(words))
			empty = append(empty, nftables.SetElement{Key: append(length, offset, 0, 0, 0)})
		}
	}
	t.set(s, empty)
	return append(concat(v.length, tcpDataOffset), lookup(s, true))
}

// Ports is a set of a server's ports in a table.
type Ports struct{ set *nftables.Set }

// Ports adds a set.
func (t *Table) Ports(ports []uint16) Ports {
	s := &nftables.Set{KeyType: nftables.TypeInetService}
	var elements []nftables.SetElement
	for _, port := range ports {
		elements = append(elements, nftables.SetElement{Key: networkOrder.AppendUint16(nil, port)})
	}
	t.set(s, elements)
	return Ports{s}
}

// Have matches a packet whose server's port is in the set.
func (p Ports) Have(d Direction) Exprs { return append(concat(d.serverPort()), lookup(p.set, false)) }

// ServerPortBelow matches a packet whose server's port is less than limit.
func ServerPortBelow(d Direction, limit uint16) Exprs {
	below := &expr.Cmp{Op: expr.CmpOpLt, Register: 1, Data: networkOrder.AppendUint16(nil, limit)}
	return Exprs{d.serverPort().load, below}
}

func (d Direction) serverPort() Field {
	if d == ToClient {
		return sourcePort
	}
	return destinationPort
}

// concat loads fields of a packet, each padded to a multiple of four bytes, into the registers from NFT_REG32_00 on.
func concat(fields ...Field) (loads Exprs) {
	next := uint32(unix.NFT_REG32_00)
	for _, f := range fields {
		load := *f.load.(*expr.Payload)
		load.DestRegister, next = next, next+(load.Len+3)/4
		loads = append(loads, &load)
	}
	return loads
}

func lookup(s *nftables.Set, invert bool) expr.Any {
	return &expr.Lookup{SourceRegister: unix.NFT_REG32_00, SetName: s.Name, SetID: s.ID, Invert: invert}
}

// register returns a number as concat loads it.
func register(n uint16) []byte { return append(networkOrder.AppendUint16(nil, n), 0, 0) }

// Wire adds two chains that see packets as they are on a link: those that arrive before any NAT,
// and those that leave after it.
func (t *Table) Wire() (arriving, leaving Chain) {
	afterNAT := nftables.ChainPriorityRef(*nftables.ChainPriorityNATSource + 100)
	return t.Raw("arriving"), t.chain(&nftables.Chain{
		Name: "leaving", Hooknum: nftables.ChainHookPostrouting, Type: nftables.ChainTypeFilter, Priority: afterNAT,
	})
}

// GoTo continues in a Branch without returning.
func GoTo(branch string) Exprs { return Exprs{&expr.Verdict{Kind: expr.VerdictGoto, Chain: branch}} }
