package hostnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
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
