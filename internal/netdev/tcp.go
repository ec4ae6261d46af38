package netdev

import (
	"encoding/binary"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

var networkOrder = binary.BigEndian

// More fields of an IPv4 packet. Those of its TCP header may follow only IsTCP in a rule.
var (
	TTL       = field(expr.PayloadBaseNetworkHeader, 8, 1)
	TCPWindow = field(expr.PayloadBaseTransportHeader, 14, 2)

	totalLength     = field(expr.PayloadBaseNetworkHeader, 2, 2)
	sourcePort      = field(expr.PayloadBaseTransportHeader, 0, 2)
	destinationPort = field(expr.PayloadBaseTransportHeader, 2, 2)
	tcpDataOffset   = field(expr.PayloadBaseTransportHeader, 12, 1)
	tcpFlags        = field(expr.PayloadBaseTransportHeader, 13, 1)
)

// IsTCP matches TCP over IPv4, in a table of either kind.
func IsTCP() Exprs {
	return Exprs{
		&expr.Meta{Key: expr.MetaKeyPROTOCOL, Register: 1}, equals(networkOrder.AppendUint16(nil, unix.ETH_P_IP)),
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
func (t *Table) HasTCPData() Exprs {
	const ipHeader, leastWords, mostWords = 20, 5, 15
	s := &nftables.Set{KeyType: nftables.MustConcatSetType(nftables.TypeInetService, nftables.TypeInetProto)}
	var empty []nftables.SetElement
	for words := byte(leastWords); words <= mostWords; words++ {
		// The last bit beside the data offset belongs to accurate ECN.
		for _, offset := range []byte{words << 4, words<<4 | 1} {
			empty = append(empty, nftables.SetElement{Key: append(register(ipHeader+4*uint16(words)), offset, 0, 0, 0)})
		}
	}
	t.set(s, empty)
	return append(concat(totalLength, tcpDataOffset), lookup(s, true))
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
func (p Ports) Have(d Direction) Exprs {
	port := destinationPort
	if d == ToClient {
		port = sourcePort
	}
	return append(concat(port), lookup(p.set, false))
}

// concat loads fields of a packet, of at most four bytes each, into the registers from NFT_REG32_00 on.
func concat(fields ...Field) (loads Exprs) {
	for i, f := range fields {
		load := *f.load.(*expr.Payload)
		load.DestRegister = uint32(unix.NFT_REG32_00 + i)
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
