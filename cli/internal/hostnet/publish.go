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
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/sockets"
)

const (
	dialTimeout = 30 * time.Second
	// The limits are for all the ports of one VM together.
	maxConnections = 8192
	maxUDPClients  = 1024
	// ownDescriptors are kept from clients, so that commands are always answered.
	ownDescriptors = 256
)

// Bind opens a publication's socket in the caller's namespace, for Publish to serve in the
// hub's. It fills in the host's port, if any would do.
func Bind(p *store.Publication) (*os.File, error) {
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

func explainBind(p store.Publication, err error) error {
	why := err.Error()
	if errors.Is(err, syscall.EADDRINUSE) {
		why = "it is taken"
	} else if errors.Is(err, syscall.EACCES) {
		why = "only root may use it"
	}
	return fmt.Errorf("cannot publish on %s port %d of 127.0.0.1: %s (choose another with -p PORT:%d, "+
		"or any with -p 0:%[4]d)",
		p.Protocol(), p.Host, why, p.Guest)
}

// clientLimits returns how many clients fit in a process's descriptors. A connection takes two.
func clientLimits(descriptors int) (connections, udpClients int) {
	spare := descriptors - ownDescriptors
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

// NewPublisher returns one that logs when it refuses connections.
func NewPublisher(log *zap.Logger) *Publisher {
	descriptors := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors)
	connections, udpClients := clientLimits(int(min(descriptors.Cur, math.MaxInt32)))
	refused := func() {
		log.Warn("the published ports refuse connections, as too many are open", zap.Int("limit", connections))
	}
	return &Publisher{connections: sockets.NewLimit(connections, refused), flows: newUDPFlows(udpClients)}
}

// Publish serves a socket until Close.
func (p *Publisher) Publish(port store.Publication, socket *os.File) error {
	defer socket.Close()
	guest := netip.AddrPortFrom(Guest.Addr(), port.Guest)
	if port.UDP {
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

// Close frees the host's ports. The connections that are open last as long as the process.
func (p *Publisher) Close() {
	for _, socket := range p.sockets {
		socket.Close()
	}
}
