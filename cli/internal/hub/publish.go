package hub

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/cli/internal/vmdir"
	"github.com/bellows-vm/bellows/internal/splice"
)

const (
	dialTimeout = 30 * time.Second
	// udpIdle is how long a UDP client that hears nothing is remembered.
	udpIdle     = 2 * time.Minute
	maxDatagram = 1<<16 - 1
)

// Bind opens a publication's socket in the caller's namespace, for Publish to serve in the
// hub's. It fills in the host's port, if any would do.
func Bind(p *vmdir.Publication) (*os.File, error) {
	address := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), p.Host)
	if p.UDP {
		socket, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
		if err != nil {
			return nil, explainBind(*p, err)
		}
		defer socket.Close()
		p.Host = uint16(socket.LocalAddr().(*net.UDPAddr).Port)
		return socket.File()
	}
	socket, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, explainBind(*p, err)
	}
	defer socket.Close()
	p.Host = uint16(socket.Addr().(*net.TCPAddr).Port)
	return socket.File()
}

func explainBind(p vmdir.Publication, err error) error {
	why := err.Error()
	if errors.Is(err, syscall.EADDRINUSE) {
		why = "it is taken"
	} else if errors.Is(err, syscall.EACCES) {
		why = "only root may use it"
	}
	return fmt.Errorf("cannot publish on %s port %d of 127.0.0.1: %s (choose another with -p PORT:%d, or any with -p 0:%[4]d)",
		p.Protocol(), p.Host, why, p.Guest)
}

// Publish forwards a socket from Bind to the guest, for as long as the process lives. The
// connections go to the overlay's address, and so survive migration.
func Publish(p vmdir.Publication, socket *os.File) error {
	defer socket.Close()
	guest := netip.AddrPortFrom(Guest.Addr(), p.Guest)
	if p.UDP {
		conn, err := net.FilePacketConn(socket)
		if err == nil {
			go forwardUDP(conn.(*net.UDPConn), guest)
		}
		return err
	}
	listener, err := net.FileListener(socket)
	if err == nil {
		go forwardTCP(listener.(*net.TCPListener), guest)
	}
	return err
}

func forwardTCP(listener *net.TCPListener, guest netip.AddrPort) {
	for {
		client, err := listener.AcceptTCP()
		if err != nil {
			// Out of descriptors, most likely, until some connections end.
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go func() {
			server, err := net.DialTimeout("tcp4", guest.String(), dialTimeout)
			if err != nil {
				// A reset is the nearest thing to a refusal that an accepted connection has.
				_ = client.SetLinger(0)
				client.Close()
				return
			}
			splice.Join(context.Background(), client, server)
		}()
	}
}

// forwardUDP gives each client a socket of its own, so that replies find their way back.
func forwardUDP(public *net.UDPConn, guest netip.AddrPort) {
	var flows sync.Map
	for buf := make([]byte, maxDatagram); ; {
		n, client, err := public.ReadFromUDPAddrPort(buf)
		if err != nil {
			return
		}
		flow, known := flows.Load(client)
		if !known {
			server, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(guest))
			if err != nil {
				continue
			}
			flow = server
			flows.Store(client, server)
			go func() {
				defer server.Close()
				defer flows.Delete(client)
				returnUDP(public, client, server)
			}()
		}
		_, _ = flow.(*net.UDPConn).Write(buf[:n])
	}
}

func returnUDP(public *net.UDPConn, client netip.AddrPort, server *net.UDPConn) {
	for buf := make([]byte, maxDatagram); ; {
		_ = server.SetReadDeadline(time.Now().Add(udpIdle))
		n, err := server.Read(buf)
		if err != nil {
			return
		}
		_, _ = public.WriteToUDPAddrPort(buf[:n], client)
	}
}
