package network

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Sizes of headers without options.
const ethernetSize, arpSize, ipSize, ip6Size, tcpSize, udpSize = 14, 28, 20, 40, 20, 8

const flagFIN, flagSYN, flagRST, flagACK = 0x01, 0x02, 0x04, 0x10

// ProbeTTL marks the runner's own probes of the guest, which do not count as activity.
const ProbeTTL = 1

var bigEndian = binary.BigEndian

// segment is the headers of a TCP segment or a UDP datagram in an Ethernet frame.
type segment struct {
	frame    []byte
	from, to netip.AddrPort
	udp      bool
	probe    bool
	// tcp is TCP's header, with its options, and payload the length of what follows.
	tcp     []byte
	payload int
}

// packet is the header of an IPv4 or IPv6 packet.
type packet struct {
	from, to      netip.Addr
	protocol, ttl byte
	// inner follows the header, and has that length if the frame is whole.
	inner  []byte
	length int
}

// parsePacket rejects fragments that lack the ports. It takes an IPv6 extension header for the protocol.
func parsePacket(frame []byte) (p packet, ok bool) {
	if len(frame) < ethernetSize+ipSize {
		return p, false
	}
	switch kind, ip := bigEndian.Uint16(frame[12:]), frame[ethernetSize:]; {
	case kind == unix.ETH_P_IPV6 && len(ip) >= ip6Size:
		return packet{
			from: netip.AddrFrom16([16]byte(ip[8:])), to: netip.AddrFrom16([16]byte(ip[24:])), protocol: ip[6], ttl: ip[7],
			inner: ip[ip6Size:], length: int(bigEndian.Uint16(ip[4:])),
		}, true
	case kind == unix.ETH_P_IP:
		header, laterFragment := int(ip[0]&0xf)*4, bigEndian.Uint16(ip[6:])&0x1fff != 0
		return packet{
			from: netip.AddrFrom4([4]byte(ip[12:])), to: netip.AddrFrom4([4]byte(ip[16:])), protocol: ip[9], ttl: ip[8],
			inner: ip[min(header, len(ip)):], length: int(bigEndian.Uint16(ip[2:])) - header,
		}, header >= ipSize && !laterFragment
	default:
		return p, false
	}
}

// parseSegment takes a frame that may have been cut off after its headers.
func parseSegment(frame []byte) (s segment, ok bool) {
	p, ok := parsePacket(frame)
	if !ok || len(p.inner) < udpSize {
		return s, false
	}
	s = segment{
		frame: frame, udp: p.protocol == unix.IPPROTO_UDP, probe: p.from == gatewayAddress.Addr() && p.ttl == ProbeTTL,
		from: netip.AddrPortFrom(p.from, bigEndian.Uint16(p.inner)),
		to:   netip.AddrPortFrom(p.to, bigEndian.Uint16(p.inner[2:])),
	}
	if s.udp || p.protocol != unix.IPPROTO_TCP || len(p.inner) < tcpSize {
		return s, s.udp
	}
	tcpHeader := int(p.inner[12]>>4) * 4
	if tcpHeader < tcpSize || len(p.inner) < tcpHeader {
		return s, false
	}
	s.tcp, s.payload = p.inner[:tcpHeader], p.length-tcpHeader
	return s, true
}

func (s segment) has(flags byte) bool { return !s.udp && s.tcp[13]&flags != 0 }

// isActivity reports whether a segment opens a connection or carries data, unlike a keepalive.
func (s segment) isActivity() bool {
	return s.udp || s.has(flagSYN) || s.payload > 0 && !s.has(flagRST)
}

// firstClientPort is the lowest port that Linux gives to an outgoing connection.
const firstClientPort = 32768

// server is where a guest serves clients on one of its interfaces.
type server struct {
	guest, guest6 netip.Addr
	ports         []runnerapi.Port
	// anyPort adds the ports below firstClientPort.
	anyPort bool
}

func (g server) hasAddress(a netip.Addr) bool { return a == g.guest || a == g.guest6 }

func (g server) serves(end netip.AddrPort, udp bool) bool {
	return g.hasAddress(end.Addr()) &&
		(g.anyPort && end.Port() < firstClientPort || slices.Contains(g.ports, runnerapi.Port{Number: end.Port(), UDP: udp}))
}

// fromClient reports whether a segment is a client's activity on one of the server's ports.
func (s segment) fromClient(g server) bool {
	return s.isActivity() && !s.probe && g.serves(s.to, s.udp)
}

// fromGuest is fromClient for the other direction. Traffic to the runner's address may be the reply to a probe.
func (s segment) fromGuest(g server) bool {
	return s.isActivity() && s.to.Addr() != gatewayAddress.Addr() && g.serves(s.from, s.udp)
}

// keepaliveReply returns the guest's reply to an empty segment, or nil. A keepalive's sequence number is one less than
// its sender's next, and it expects an ACK of that next one. Any other empty segment gets an ACK of data that was never
// sent, which TCP ignores.
func (s segment) keepaliveReply() []byte {
	// The window scale is unknown. With any scale, this lets the client send the data that wakes the guest.
	const window, timestampsSize = 1024, 12
	if !s.has(flagACK) || s.has(flagFIN|flagSYN|flagRST) || s.payload != 0 {
		return nil
	}
	tcp := make([]byte, tcpSize, tcpSize+timestampsSize)
	bigEndian.PutUint16(tcp, s.to.Port())
	bigEndian.PutUint16(tcp[2:], s.from.Port())
	copy(tcp[4:8], s.tcp[8:])
	bigEndian.PutUint32(tcp[8:], bigEndian.Uint32(s.tcp[4:])+1)
	bigEndian.PutUint16(tcp[14:], window)
	// Every common TCP puts timestamps first, after two no-ops, as RFC 7323 suggests.
	if options := s.tcp[tcpSize:]; len(options) >= timestampsSize && string(options[:4]) == "\x01\x01\x08\x0a" {
		tcp = slices.Concat(tcp, options[:4], options[8:12], options[4:8])
	}
	tcp[12], tcp[13] = byte(len(tcp)/4<<4), flagACK

	addresses := slices.Concat(s.to.Addr().AsSlice(), s.from.Addr().AsSlice())
	bigEndian.PutUint16(tcp[16:],
		internetChecksum(slices.Concat(addresses, []byte{0, unix.IPPROTO_TCP, 0, byte(len(tcp))}, tcp)))
	return slices.Concat(s.frame[6:12], s.frame[:6], s.frame[12:14], ipHeaderOfTCP(addresses, byte(len(tcp))), tcp)
}

// ipHeaderOfTCP takes a source and a destination address of either version.
func ipHeaderOfTCP(addresses []byte, length byte) []byte {
	const version4, version6, dontFragment, ttl = 0x45, 0x60, 0x40, 64
	if len(addresses) == 2*net.IPv6len {
		return append([]byte{version6, 0, 0, 0, 0, length, unix.IPPROTO_TCP, ttl}, addresses...)
	}
	ip := append([]byte{version4, 0, 0, ipSize + length, 0, 0, dontFragment, 0, ttl, unix.IPPROTO_TCP, 0, 0}, addresses...)
	bigEndian.PutUint16(ip[10:], internetChecksum(ip))
	return ip
}

// internetChecksum takes an even number of bytes.
func internetChecksum(data []byte) uint16 {
	var sum uint32
	for pair := range slices.Chunk(data, 2) {
		sum += uint32(bigEndian.Uint16(pair))
	}
	sum = sum>>16 + sum&0xffff
	return ^uint16(sum + sum>>16)
}

// arpStart is the type of an ARP frame, and the start of its header for IPv4 over Ethernet.
const arpStart, arpRequest, arpResponse = "\x08\x06\x00\x01\x08\x00\x06\x04\x00", 1, 2

// arpReply returns the guest's answer if the frame asks for its address, or nil.
func arpReply(frame []byte, guest netip.Addr) []byte {
	if len(frame) < ethernetSize+arpSize || string(frame[12:21]) != arpStart || frame[21] != arpRequest ||
		netip.AddrFrom4([4]byte(frame[38:])) != guest {
		return nil
	}
	return slices.Concat(frame[22:28], []byte(netdev.MAC(guest)), []byte(arpStart), []byte{arpResponse}, netdev.MAC(guest),
		guest.AsSlice(), frame[22:32])
}

// announcement returns a gratuitous ARP, from which every bridge learns where the guest is.
func announcement(guest netip.Addr) []byte {
	broadcast, mac := []byte("\xff\xff\xff\xff\xff\xff"), netdev.MAC(guest)
	return slices.Concat(broadcast, []byte(mac), []byte(arpStart), []byte{arpResponse}, mac, guest.AsSlice(),
		broadcast, guest.AsSlice())
}

const virtioHeaderSize = netdev.VirtioHeaderSize

// packetSocket captures the frames on one of the guest's taps that match a protocol and a filter, and can inject
// frames. Each has a virtio header, since its checksum may be offloaded.
func packetSocket(tapName string, protocol uint16, filter []bpf.Instruction) (int, error) {
	tap, err := net.InterfaceByName(tapName)
	if err != nil {
		return 0, err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	err = unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1)
	if err == nil && filter != nil {
		err = attach(fd, filter)
	}
	if err == nil {
		networkOrder := binary.NativeEndian.Uint16(bigEndian.AppendUint16(nil, protocol))
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: networkOrder, Ifindex: tap.Index})
	}
	if err != nil {
		unix.Close(fd)
		return 0, err
	}
	return fd, nil
}

func attach(fd int, filter []bpf.Instruction) error {
	assembled, err := bpf.Assemble(filter)
	if err != nil {
		return err
	}
	var program []unix.SockFilter
	for _, i := range assembled {
		program = append(program, unix.SockFilter{Code: i.Op, Jt: i.Jt, Jf: i.Jf, K: i.K})
	}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
		&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

func send(socket *os.File, frames [][]byte) {
	_ = socket.SetWriteDeadline(time.Now().Add(time.Second))
	for _, frame := range frames {
		_, _ = socket.Write(frame)
	}
}
