package netdev

import (
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
)

// Field is a part of a packet, or something that is known of it.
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
	// Speaker is the IPv4 address from which MAC has made a frame's source.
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
