package sockets

import (
	"net"
	"testing"
)

func TestFloodOfConnectionsPushesOutOnlyItself(t *testing.T) {
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l := &PreAuthListener{Listener: tcp}
	defer l.Close()
	connect := func(from string) net.Conn {
		client, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", l.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		server, err := l.Accept()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { client.Close(); server.Close() })
		return server
	}
	isOpen := func(c net.Conn) bool {
		_, err := c.Write([]byte("x"))
		return err == nil
	}

	slow, admitted := connect("127.0.0.1"), connect("127.0.0.2")
	MarkAuthenticated(admitted)
	var flood []net.Conn
	for range 4 * maxUnauthenticated {
		flood = append(flood, connect("127.0.0.2"))
	}
	open := 0
	for _, c := range flood {
		if isOpen(c) {
			open++
		}
	}
	if open != maxUnauthenticated-1 || !isOpen(flood[len(flood)-1]) {
		t.Errorf("%d of the flood are open, want the last %d", open, maxUnauthenticated-1)
	}
	if !isOpen(slow) || !isOpen(admitted) {
		t.Errorf("open are: another address's %t, an admitted one %t", isOpen(slow), isOpen(admitted))
	}
}
