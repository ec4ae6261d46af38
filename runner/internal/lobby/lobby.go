// Package lobby bounds the connections of clients that have not proved who they are.
package lobby

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
)

// seats is how many strangers may be connected to a port at once.
const seats = 64

// Listener makes room for a newcomer by closing the oldest connection of the address that has
// the most. So a neighbour that floods the port pushes out only itself.
type Listener struct {
	net.Listener
	mu      sync.Mutex
	waiting []*conn
}

// Listen listens on a TCP port of every address.
func Listen(port int) (*Listener, error) {
	l, err := net.Listen("tcp", fmt.Sprintf(":%d", port))
	if err != nil {
		return nil, err
	}
	return &Listener{Listener: l}, nil
}

type conn struct {
	net.Conn
	from  netip.Addr
	lobby *Listener
}

// Accept returns a connection that counts until it is closed or admitted.
func (l *Listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: accepted, lobby: l}
	if from, ok := accepted.RemoteAddr().(*net.TCPAddr); ok {
		c.from = from.AddrPort().Addr()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, c)
	if len(l.waiting) > seats {
		i := firstOfBusiest(l.waiting)
		l.waiting[i].Conn.Close()
		l.waiting = slices.Delete(l.waiting, i, i+1)
	}
	return c, nil
}

func firstOfBusiest(waiting []*conn) (first int) {
	counts := map[netip.Addr]int{}
	for _, c := range waiting {
		counts[c.from]++
	}
	for i, c := range waiting {
		if counts[c.from] > counts[waiting[first].from] {
			first = i
		}
	}
	return first
}

// Admit stops counting a connection, or TLS over it. It ignores one that no Listener made.
func Admit(c net.Conn) {
	if secured, ok := c.(*tls.Conn); ok {
		c = secured.NetConn()
	}
	if c, ok := c.(*conn); ok {
		c.lobby.mu.Lock()
		defer c.lobby.mu.Unlock()
		c.lobby.waiting = slices.DeleteFunc(c.lobby.waiting, func(other *conn) bool { return other == c })
	}
}

func (c *conn) Close() error {
	Admit(c)
	return c.Conn.Close()
}
