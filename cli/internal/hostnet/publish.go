package hostnet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"

	"go.uber.org/zap"
	"k8s.io/utils/lru"

	"github.com/bellows-vm/bellows/internal/sockets"
)

const (
	dialTimeout = 30 * time.Second
	// The limits are for all the ports of one VM together.
	maxConnections = 8192
	maxUDPClients  = 1024
	// reservedDescriptors are never used for clients, so that the supervisor can always answer commands.
	reservedDescriptors = 256
)

// Bind opens a published port's socket in the caller's namespace, for Publish to serve from the supervisor's. It sets
// p.HostPort to the port that it got.
func Bind(p *v1.Publication) (*os.File, error) {
	// With the version in the network's name, :: leaves the IPv4 port free.
	address, version := p.Host(), "6"
	if address.Addr().Is4() {
		version = "4"
	}
	if p.Protocol == corev1.ProtocolUDP {
		socket, err := net.ListenUDP("udp"+version, net.UDPAddrFromAddrPort(address))
		if err != nil {
			return nil, explainBind(*p, err)
		}
		defer socket.Close()
		p.HostPort = new(int32(socket.LocalAddr().(*net.UDPAddr).Port))
		return socket.File()
	}
	socket, err := net.ListenTCP("tcp"+version, net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, explainBind(*p, err)
	}
	defer socket.Close()
	p.HostPort = new(int32(socket.Addr().(*net.TCPAddr).Port))
	return socket.File()
}

func explainBind(p v1.Publication, err error) error {
	why := err.Error()
	another := fmt.Sprintf(" (choose another with -p PORT:%d, or any with -p 0:%[1]d)", p.Port)
	if p.HostIP != v1.Loopback {
		address := strings.TrimSuffix(netip.AddrPortFrom(p.Host().Addr(), 0).String(), ":0")
		another = fmt.Sprintf(" (choose another with -p %s:PORT:%d)", address, p.Port)
	}
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		why = "it is already in use" + another
	case errors.Is(err, syscall.EACCES):
		why = "only root may use it" + another
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		why = "this host does not have that address"
	}
	return fmt.Errorf("cannot publish on %s port %d of %s: %s", strings.ToLower(string(p.Protocol)), *p.HostPort,
		p.HostIP, why)
}

// clientLimits returns how many clients a number of file descriptors allows. A TCP connection takes two.
func clientLimits(descriptors int) (connections, udpClients int) {
	spare := descriptors - reservedDescriptors
	udpClients = max(min(maxUDPClients, spare/4), 1)
	return max(min(maxConnections, (spare-udpClients)/2), 1), udpClients
}

// Publisher forwards sockets from Bind to the guest. The connections go to the overlay's
// address, and so survive migration.
type Publisher struct {
	connections *sockets.Limit
	flows       udpFlows
	sockets     []io.Closer
}

// NewPublisher returns a Publisher that logs when it refuses connections.
func NewPublisher(log *zap.Logger) *Publisher {
	descriptors := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors)
	connections, udpClients := clientLimits(int(min(descriptors.Cur, math.MaxInt32)))
	refused := func() {
		log.Warn("refusing connections to published ports: too many are open", zap.Int("limit", connections))
	}
	return &Publisher{connections: sockets.NewLimit(connections, refused), flows: newUDPFlows(udpClients)}
}

// Publish serves a socket until Close.
func (p *Publisher) Publish(port v1.Publication, socket *os.File) error {
	defer socket.Close()
	guest := netip.AddrPortFrom(Guest.Addr(), uint16(port.Port))
	if port.Protocol == corev1.ProtocolUDP {
		conn, err := net.FilePacketConn(socket)
		if err != nil {
			return err
		}
		p.sockets = append(p.sockets, conn)
		go p.flows.forward(conn.(*net.UDPConn), guest)
		return nil
	}
	listener, err := net.FileListener(socket)
	if err != nil {
		return err
	}
	p.sockets = append(p.sockets, listener)
	go p.connections.Serve(listener, func(client net.Conn) {
		server, err := net.DialTimeout("tcp4", guest.String(), dialTimeout)
		if err != nil {
			sockets.Reset(client)
			return
		}
		sockets.Join(context.Background(), client, server)
	})
	return nil
}

// Close releases the host's ports. Open connections last until the process exits.
func (p *Publisher) Close() {
	for _, socket := range p.sockets {
		socket.Close()
	}
}

const maxDatagram = 1<<16 - 1

var datagrams = sync.Pool{New: func() any { return new([maxDatagram]byte) }}

// udpClient is one client of one published port.
type udpClient struct {
	public  *net.UDPConn
	address netip.AddrPort
}

// udpFlows gives each client its own socket to the guest, so that replies can be routed back. UDP has no close, so when
// the table is full a new client evicts the least recently active one.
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
			go f.relayReplies(client, server)
		}
		_, _ = socket.(*net.UDPConn).Write(buf[:n])
	}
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
				_, _ = client.public.WriteToUDPAddrPort(buf[:n], client.address)
			}
			return !errors.Is(err, syscall.EAGAIN)
		})
		// Mark the flow as active. This must be outside Read, which an eviction waits for with the cache locked.
		if answered {
			f.sockets.Get(client)
		}
	}
}
