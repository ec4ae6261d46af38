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

// OutputIs matches the interface that a packet leaves on.
func OutputIs(name string) Exprs { return OutputName.Is(append([]byte(name), 0)) }

// SourceIn matches a packet's source address.
func SourceIn(p netip.Prefix) Exprs {
	return Exprs{
		SourceIP.load,
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: IPNet(p).Mask, Xor: make([]byte, 4)},
		equals(p.Masked().Addr().AsSlice()),
	}
}

// DestinationIs matches a packet's destination address.
func DestinationIs(a netip.Addr) Exprs { return DestinationIP.Is(a.AsSlice()) }

// PortIs matches a packet's protocol and destination port.
func PortIs(udp bool, port uint16) Exprs {
	protocol := byte(unix.IPPROTO_TCP)
	if udp {
		protocol = unix.IPPROTO_UDP
	}
	return Exprs{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{protocol}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		equals(binaryutil.BigEndian.PutUint16(port)),
	}
}

// Established matches packets of connections that are already allowed.
func Established() Exprs {
	return Exprs{
		&expr.Ct{Key: expr.CtKeySTATE, Register: 1},
		&expr.Bitwise{
			SourceRegister: 1, DestRegister: 1, Len: 4, Xor: make([]byte, 4),
			Mask: binaryutil.NativeEndian.PutUint32(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED),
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

// RedirectTo changes a packet's destination address.
func RedirectTo(a netip.Addr) Exprs {
	return Exprs{
		&expr.Immediate{Register: 1, Data: a.AsSlice()},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1},
	}
}
