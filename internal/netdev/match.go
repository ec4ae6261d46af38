package netdev

import (
	"net/netip"

	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Exprs is a part of an nftables rule.
type Exprs = []expr.Any

// InputIs matches the interface that a packet came in on.
func InputIs(name string) Exprs { return InputName.Is(append([]byte(name), 0)) }

// InputIndexIs is InputIs for the link with that index.
func InputIndexIs(index int) Exprs {
	return Exprs{&expr.Meta{Key: expr.MetaKeyIIF, Register: 1}, equals(binaryutil.NativeEndian.PutUint32(uint32(index)))}
}

// OutputIs matches the interface that a packet leaves on.
func OutputIs(name string) Exprs { return OutputName.Is(append([]byte(name), 0)) }

// SourceIn matches a packet's source address.
func SourceIn(p netip.Prefix) Exprs { return SourceIP.in(p) }

// DestinationIn matches a packet's destination address.
func DestinationIn(p netip.Prefix) Exprs { return DestinationIP.in(p) }

func (f Field) in(p netip.Prefix) Exprs {
	return Exprs{
		f.load,
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: IPNet(p).Mask, Xor: make([]byte, 4)},
		equals(p.Masked().Addr().AsSlice()),
	}
}

// DestinationIs matches a packet's destination address, of either version.
func DestinationIs(a netip.Addr) Exprs { return VersionOf(a).destination.Is(a.AsSlice()) }

// PortIs matches a packet's protocol and destination port.
func PortIs(udp bool, port uint16) Exprs {
	return Exprs{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{transport(udp)}),
		destinationPort.load, equals(networkOrder.AppendUint16(nil, port)),
	}
}

// Established matches packets of connections that are already allowed.
func Established() Exprs {
	return tracked(expr.CtKeySTATE, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)
}

// Invalid matches packets that belong to no known connection, and cannot start one.
func Invalid() Exprs { return tracked(expr.CtKeySTATE, expr.CtStateBitINVALID) }

// Reply matches packets from the side that did not open the connection.
func Reply() Exprs {
	const directionReply = 1 // IP_CT_DIR_REPLY
	return Exprs{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: 1}, equals([]byte{directionReply})}
}

// Redirected matches packets of connections whose destination was translated, as a Service's is.
func Redirected() Exprs {
	const destinationNAT = 1 << 5 // IPS_DST_NAT
	return tracked(expr.CtKeySTATUS, destinationNAT)
}

// tracked matches a connection that has any of these bits.
func tracked(key expr.CtKey, bits uint32) Exprs {
	return Exprs{
		&expr.Ct{Key: key, Register: 1},
		&expr.Bitwise{
			SourceRegister: 1, DestRegister: 1, Len: 4, Xor: make([]byte, 4), Mask: binaryutil.NativeEndian.PutUint32(bits),
		},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: make([]byte, 4)},
	}
}

func equals(data []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

// Accept lets a packet pass this chain.
func Accept() Exprs { return Exprs{&expr.Verdict{Kind: expr.VerdictAccept}} }

// Drop discards a packet.
func Drop() Exprs { return Exprs{&expr.Verdict{Kind: expr.VerdictDrop}} }

// Masquerade gives a packet the address of the interface that it leaves on.
func Masquerade() Exprs { return Exprs{&expr.Masq{}} }

// ClearMark sets a packet's mark to zero.
func ClearMark() Exprs { return SetMark(0) }

// SetMark sets a packet's mark, by which a routing rule can select it.
func SetMark(mark uint32) Exprs {
	return Exprs{
		&expr.Immediate{Register: 1, Data: binaryutil.NativeEndian.PutUint32(mark)},
		&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1},
	}
}

// RedirectTo changes a packet's destination address.
func RedirectTo(a netip.Addr) Exprs { return translate(expr.NATTypeDestNAT, a) }

// SendFrom changes a packet's source address.
func SendFrom(a netip.Addr) Exprs { return translate(expr.NATTypeSourceNAT, a) }

func translate(kind expr.NATType, to netip.Addr) Exprs {
	return Exprs{
		&expr.Immediate{Register: 1, Data: to.AsSlice()}, &expr.NAT{Type: kind, Family: unix.NFPROTO_IPV4, RegAddrMin: 1},
	}
}

// Field is a part of a packet, or its metadata.
type Field struct{ load expr.Any }

func field(base expr.PayloadBase, offset, size uint32) Field {
	return Field{&expr.Payload{DestRegister: 1, Base: base, Offset: offset, Len: size}}
}

// The fields. Those of a frame are for a bridge's table.
var (
	InputName  = Field{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1}}
	OutputName = Field{&expr.Meta{Key: expr.MetaKeyOIFNAME, Register: 1}}

	DestinationMAC = field(expr.PayloadBaseLLHeader, 0, 6)
	SourceMAC      = field(expr.PayloadBaseLLHeader, 6, 6)
	// Speaker is the IPv4 address encoded in a frame's source MAC address (see MAC).
	Speaker   = field(expr.PayloadBaseLLHeader, 8, 4)
	etherType = field(expr.PayloadBaseLLHeader, 12, 2)

	SourceIP      = field(expr.PayloadBaseNetworkHeader, 12, 4)
	DestinationIP = field(expr.PayloadBaseNetworkHeader, 16, 4)
	// ARPSender is a MAC address and then an IPv4 one.
	ARPSender = field(expr.PayloadBaseNetworkHeader, 8, 10)
)

// Is matches a value.
func (f Field) Is(value []byte) Exprs { return Exprs{f.load, equals(value)} }

// IsNot matches any other value.
func (f Field) IsNot(value []byte) Exprs {
	return Exprs{f.load, &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: value}}
}

// Carries matches a frame's type. A frame with a VLAN tag has that for its type.
func Carries(protocol uint16) Exprs { return etherType.Is(binaryutil.BigEndian.PutUint16(protocol)) }

// Unicast matches a frame that is for one receiver.
func Unicast() Exprs {
	groupBit := &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{1}, Xor: []byte{0}}
	return Exprs{field(expr.PayloadBaseLLHeader, 0, 1).load, groupBit, equals([]byte{0})}
}
