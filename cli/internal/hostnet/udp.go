package hostnet

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"k8s.io/utils/lru"
)

const maxDatagram = 1<<16 - 1

var datagrams = sync.Pool{New: func() any { return new([maxDatagram]byte) }}

// udpClient is one client of one published port.
type udpClient struct {
	public  *net.UDPConn
	address netip.AddrPort
}

// udpFlows gives each client a socket of its own, so that replies find their way back. UDP
// has no end to wait for, so a new client takes the place of the one that was silent for longest.
type udpFlows struct{ sockets *lru.Cache }

func newUDPFlows(most int) udpFlows {
	return udpFlows{lru.NewWithEvictionFunc(most, func(_ lru.Key, socket any) { socket.(*net.UDPConn).Close() })}
}

// forward returns when public is closed.
func (f udpFlows) forward(public *net.UDPConn, guest netip.AddrPort) {
	for buf := make([]byte, maxDatagram); ; {
		n, address, err := public.ReadFromUDPAddrPort(buf)
		if err != nil {
			return
		}
		client := udpClient{public, address}
		socket, known := f.sockets.Get(client)
		if !known {
			server, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(guest))
			if err != nil {
				continue
			}
			socket = server
			f.sockets.Add(client, server)
			go f.answer(client, server)
		}
		_, _ = socket.(*net.UDPConn).Write(buf[:n])
	}
}

// answer returns when server is closed. It holds no buffer while it waits.
func (f udpFlows) answer(client udpClient, server *net.UDPConn) {
	raw, err := server.SyscallConn()
	for err == nil {
		var answered bool
		err = raw.Read(func(fd uintptr) bool {
			buf := datagrams.Get().(*[maxDatagram]byte)
			defer datagrams.Put(buf)
			n, err := syscall.Read(int(fd), buf[:])
			answered = err == nil
			if answered {
				_, _ = client.public.WriteToUDPAddrPort(buf[:n], client.address)
			}
			return !errors.Is(err, syscall.EAGAIN)
		})
		// Not inside Read, which an eviction waits for with the cache locked.
		if answered {
			f.sockets.Get(client)
		}
	}
}
