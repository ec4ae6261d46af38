package sockets

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/internal/netdev/netdevtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The host's kernel may lack SOCK_DESTROY, so sockDiag is tested in real guests.
func TestOnlyExternalConnectionsAreClosedWithoutSockDiag(t *testing.T) {
	if !netdevtest.InOwnNamespace(t) {
		return
	}
	const kept, lost, peer = "10.0.0.2", "10.1.0.2", "10.0.0.9"
	lo, err := netlink.LinkByName("lo")
	must(t, err)
	for _, address := range []string{kept, lost, peer} {
		must(t, netdev.Up(netdev.Here, lo, netip.MustParsePrefix(address+"/32")))
	}
	// Where the kernel has IPv6, the server's ends are IPv6 sockets with mapped addresses.
	server, err := net.Listen("tcp", ":80")
	must(t, err)
	_, err = net.Listen("tcp", lost+":81")
	must(t, err)
	cases := []struct {
		from, to string
		closed   bool
	}{{"127.0.0.1", "127.0.0.2", false}, {kept, kept, false}, {peer, kept, true}, {lost, lost, true}}
	var ends [][]net.Conn
	for _, c := range cases {
		client, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(c.from)}}).Dial("tcp", c.to+":80")
		must(t, err)
		accepted, err := server.Accept()
		must(t, err)
		ends = append(ends, []net.Conn{client, accepted})
	}

	unreachable, err := closeExternal(procFS{}, []netip.Addr{netip.MustParseAddr(lost)})
	must(t, err)
	if !slices.Equal(unreachable, []netip.AddrPort{netip.MustParseAddrPort(lost + ":81")}) {
		t.Errorf("the unreachable listeners are %v", unreachable)
	}
	for i, c := range cases {
		for _, end := range ends[i] {
			if _, err := end.Write([]byte("x")); errors.Is(err, syscall.ECONNRESET) != c.closed {
				t.Errorf("%+v: a write from %s returned %v", c, end.LocalAddr(), err)
			}
		}
	}
	_, err = net.Dial("tcp", kept+":80")
	must(t, err)
}
