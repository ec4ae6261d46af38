package hostnet

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"k8s.io/utils/lru"
)

const maxDatagram = 1<<16 - 1

var datagrams = sync.Pool{New: func() any { return new([maxDatagram]byte) }}

// udpClient is one client of one published port.
type udpClient struct {
	public  *net.UDPConn
	address netip.AddrPort
	// replyFrom is a control message with the address that the client sent to. A host can have several.
	replyFrom string
}

// udpFlows gives each client its own socket to the guest, so that replies can be routed back. UDP has no close, so when
// the table is full a new client evicts the least recently active one.
type udpFlows struct{ sockets *lru.Cache }

func newUDPFlows(most int) udpFlows {
	return udpFlows{lru.NewWithEvictionFunc(most, func(_ lru.Key, socket any) { socket.(*net.UDPConn).Close() })}
}

// forward returns when public is closed.
func (f udpFlows) forward(public *net.UDPConn, dial func(client netip.Addr) (net.Conn, error)) {
	// One of these fails, as the socket has only one version.
	_ = ipv4.NewPacketConn(public).SetControlMessage(ipv4.FlagDst, true)
	_ = ipv6.NewPacketConn(public).SetControlMessage(ipv6.FlagDst, true)
	for buf, control := make([]byte, maxDatagram), make([]byte, 128); ; {
		n, controlSize, _, address, err := public.ReadMsgUDPAddrPort(buf, control)
		if err != nil {
			return
		}
		client := udpClient{public, address, string(replyControl(control[:controlSize]))}
		socket, known := f.sockets.Get(client)
		if !known {
			server, err := dial(address.Addr())
			if err != nil {
				continue
			}
			socket = server
			f.sockets.Add(client, server)
			go f.relayReplies(client, server.(*net.UDPConn))
		}
		_, _ = socket.(*net.UDPConn).Write(buf[:n])
	}
}

// replyControl returns the control message that sends a reply from where a datagram was sent to.
func replyControl(received []byte) []byte {
	var v4 ipv4.ControlMessage
	var v6 ipv6.ControlMessage
	_, _ = v4.Parse(received), v6.Parse(received)
	if v4.Dst != nil {
		return (&ipv4.ControlMessage{Src: v4.Dst}).Marshal()
	}
	return (&ipv6.ControlMessage{Src: v6.Dst}).Marshal()
}

// relayReplies forwards the guest's replies until server is closed. It holds no buffer while it waits.
func (f udpFlows) relayReplies(client udpClient, server *net.UDPConn) {
	raw, err := server.SyscallConn()
	for err == nil {
		var answered bool
		err = raw.Read(func(fd uintptr) bool {
			buf := datagrams.Get().(*[maxDatagram]byte)
			defer datagrams.Put(buf)
			n, err := syscall.Read(int(fd), buf[:])
			answered = err == nil
			if answered {
				_, _, _ = client.public.WriteMsgUDPAddrPort(buf[:n], []byte(client.replyFrom), client.address)
			}
			return !errors.Is(err, syscall.EAGAIN)
		})
		// Mark the flow as active. This must be outside Read, which an eviction waits for with the cache locked.
		if answered {
			f.sockets.Get(client)
		}
	}
}
