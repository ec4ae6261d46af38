package hostnet

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/internal/sockets"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const (
	dialTimeout = 30 * time.Second
	// The limits are for all the ports of one VM together. Each connection takes a port of one of portRanges.
	maxConnections = 15000
	maxUDPClients  = 1024
	// reservedDescriptors are never used for clients, so that the supervisor can always answer commands.
	reservedDescriptors = 512
)

// clientLimits returns how many clients a number of file descriptors allows. A TCP connection takes two.
func clientLimits(descriptors int) (connections, udpClients int) {
	spare := descriptors - reservedDescriptors
	udpClients = max(min(maxUDPClients, spare/4), 1)
	return max((spare-udpClients)/2, 1), udpClients
}

// Publisher forwards sockets from Bind to the guest. The connections go to the overlay's address, and so survive
// migration. They come from the client's address.
type Publisher struct {
	guest       Guest
	log         *zap.Logger
	warnings    rate.Sometimes
	connections *sockets.Limit
	// overflow takes the connections for which this process has no descriptors.
	overflow overflow
	flows    udpFlows
	sockets  []io.Closer
}

// NewPublisher returns a Publisher that logs when it refuses connections.
func NewPublisher(guest Guest, log *zap.Logger) *Publisher {
	return newPublisher(guest, maxConnections, log)
}

func newPublisher(guest Guest, most int, log *zap.Logger) *Publisher {
	descriptors := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors)
	connections, udpClients := clientLimits(int(min(descriptors.Cur, math.MaxInt32)))
	return &Publisher{
		guest: guest, log: log, warnings: rate.Sometimes{Interval: time.Minute}, flows: newUDPFlows(udpClients),
		connections: sockets.NewLimit(min(most, connections), nil),
		overflow:    overflow{config: overflowConfig{Guest: guest, Connections: most - connections}},
	}
}

// Publish serves a socket until Close.
func (p *Publisher) Publish(published v1.Publication, socket *os.File) error {
	defer socket.Close()
	port := uint16(published.Port)
	if published.Protocol == corev1.ProtocolUDP {
		conn, err := net.FilePacketConn(socket)
		if err != nil {
			return err
		}
		p.sockets = append(p.sockets, conn)
		go p.flows.forward(conn.(*net.UDPConn), func(client netip.Addr) (net.Conn, error) {
			return p.dial("udp", client, port)
		})
		return nil
	}
	listener, err := net.FileListener(socket)
	if err != nil {
		return err
	}
	p.sockets = append(p.sockets, listener)
	go sockets.Accept(listener, func(client net.Conn) { p.admit(client.(*net.TCPConn), port) })
	return nil
}

// admit starts relaying a connection, here or in another process, or resets it.
func (p *Publisher) admit(client *net.TCPConn, port uint16) {
	started := p.connections.Go(func() { p.relay(client, port) })
	if started {
		return
	}
	if err := p.overflow.pass(client, port); err != nil {
		p.refuse(err)
		sockets.Reset(client)
	}
}

func (p *Publisher) refuse(why error) {
	p.warnings.Do(func() { p.log.Warn("refusing connections to published ports", zap.Error(why)) })
}

func (p *Publisher) relay(client *net.TCPConn, port uint16) {
	// A connection that is already closed has no address.
	peer, _ := client.RemoteAddr().(*net.TCPAddr)
	from := peer.AddrPort().Addr().Unmap()
	server, err := p.dial("tcp", from, port)
	if errors.Is(err, syscall.ECONNREFUSED) && from.Is6() && !from.IsLoopback() {
		server, err = dialerFrom("tcp", ipv6Clients).Dial("tcp", p.guest.endpoint(ipv6Clients, port).String())
	}
	if err != nil {
		sockets.Reset(client)
		return
	}
	sockets.Join(context.Background(), client, server)
}

func (p *Publisher) dial(network string, client netip.Addr, port uint16) (net.Conn, error) {
	source, err := p.guest.source(client)
	if err != nil {
		p.refuse(err)
		return nil, err
	}
	return dialerFrom(network, source).Dial(network, p.guest.endpoint(source, port).String())
}

// dialerFrom returns a dialer for "tcp" or "udp" whose connections come from an address that need not be local.
func dialerFrom(network string, source netip.Addr) *net.Dialer {
	d := &net.Dialer{Timeout: dialTimeout, LocalAddr: &net.TCPAddr{IP: source.AsSlice()}}
	if network == "udp" {
		d.LocalAddr = &net.UDPAddr{IP: source.AsSlice()}
	}
	d.Control = func(_, _ string, socket syscall.RawConn) (err error) {
		_ = socket.Control(func(fd uintptr) {
			// The second option leaves the choice of a port to connect, which is quick however many are in use.
			err = errors.Join(unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1),
				unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1))
		})
		return err
	}
	return d
}

// Close releases the host's ports. Open connections last until the process exits.
func (p *Publisher) Close() {
	for _, socket := range p.sockets {
		socket.Close()
	}
}
