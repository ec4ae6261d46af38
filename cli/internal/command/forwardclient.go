package command

import (
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/internal/guestcmd"
)

// addressFor returns the guest's address that a client is connected to, and seems to come from.
// Servers trust loopback, as Postgres does with no password, so it is only for a process of
// this user, who could also run exec.
func addressFor(client net.Conn) netip.Addr {
	if ofThisUser(client) {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return guestcmd.GuestAddress.Addr()
}

func ofThisUser(client net.Conn) bool {
	from, to := client.RemoteAddr().(*net.TCPAddr), client.LocalAddr().(*net.TCPAddr)
	if !from.IP.IsLoopback() {
		return false
	}
	// The kernel matches only the ports and the family, and IPv4 may come from a socket of either.
	for _, family := range []net.IP{net.IPv4zero, net.IPv6zero} {
		socket, err := netlink.SocketGet(&net.TCPAddr{IP: family, Port: from.Port}, &net.TCPAddr{IP: family, Port: to.Port})
		if err == nil && socket.ID.Source.Equal(from.IP) && socket.ID.Destination.Equal(to.IP) {
			// A socket that is closed has no inode, and passes for root's.
			return socket.INode != 0 && int(socket.UID) == os.Geteuid()
		}
	}
	return false
}
