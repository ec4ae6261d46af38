package hostnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/proto/wire"
)

// Membership is a VM's place on a private network. No process owns a network: it is a directory, in which each running
// member has a socket that takes its packets, and a file for each of its names.
//
//	ADDRESS.sock
//	names/NAME/ADDRESS
type Membership struct {
	Dir   string
	Names []string
}

func (m Membership) socket(a netip.Addr) string { return filepath.Join(m.Dir, a.String()+".sock") }

func (m Membership) nameDir(name string) string {
	return filepath.Join(m.Dir, "names", strings.ToLower(name))
}

// hasMember reports whether a VM of that address runs. One that was killed has left its files behind.
func (m Membership) hasMember(a netip.Addr) bool {
	conn, err := sockets.DialUnix(context.Background(), m.socket(a))
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// router carries packets between the guest and the members of its private networks.
type router struct {
	guest    netip.Addr
	networks []Membership
	tun      *os.File
	// listeners has one for each network that has been joined.
	listeners []net.Listener

	mu sync.Mutex
	// queues has the packets that wait for each member that the guest has sent to.
	queues map[netip.Addr]chan []byte
}

// Join connects the guest to its private networks, and answers its DNS queries, until Leave.
func (h *Network) Join(networks []Membership) error {
	tun, link, err := netdev.Tun("private")
	if err != nil {
		return err
	}
	r := &router{guest: h.guest.Private, networks: networks, tun: tun, queues: map[netip.Addr]chan []byte{}}
	h.router = r
	go readPackets(tun, r.send)
	err = errors.Join(netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: netdev.IPNet(privateRange)}),
		serveDNS(r.resolve, h.guest.Outbound))
	for _, m := range networks {
		if err == nil {
			err = r.join(m)
		}
	}
	return err
}

func (r *router) join(m Membership) error {
	if m.hasMember(r.guest) {
		return fmt.Errorf("another VM on the network %s has the address %s", filepath.Base(m.Dir), r.guest)
	}
	// An earlier run, or an earlier VM of this address, may have had other names.
	m.forget(r.guest)
	for _, name := range m.Names {
		err := errors.Join(os.MkdirAll(m.nameDir(name), 0o700),
			os.WriteFile(filepath.Join(m.nameDir(name), r.guest.String()), nil, 0o600))
		if err != nil {
			return err
		}
	}
	listener, err := sockets.ListenUnix(m.socket(r.guest))
	if err != nil {
		return err
	}
	r.listeners = append(r.listeners, listener)
	const maxMembers = 4096
	go sockets.NewLimit(maxMembers, func() {}).Serve(listener, func(member net.Conn) {
		defer member.Close()
		writePackets(r.tun, member)
	})
	return nil
}

// forget removes a member's files. It leaves the directories, in which another member may be about to create its own.
func (m Membership) forget(a netip.Addr) {
	names, _ := os.ReadDir(m.nameDir(""))
	for _, name := range names {
		_ = os.Remove(filepath.Join(m.nameDir(name.Name()), a.String()))
	}
	_ = os.Remove(m.socket(a))
}

// Leave takes the VM's names and address off its private networks.
func (h *Network) Leave() {
	if h == nil || h.router == nil {
		return
	}
	for i, listener := range h.router.listeners {
		h.router.networks[i].forget(h.guest.Private)
		listener.Close()
	}
	h.router.listeners = nil
}

// send queues a packet from the guest. Like any router it drops what it cannot deliver in time, so a member that hangs
// holds up no other.
func (r *router) send(packet []byte) {
	const queueLength, maxDestinations = 128, 4096
	from, to, ok := ipv4Addresses(packet[netdev.VirtioHeaderSize:])
	if !ok || from != r.guest {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	queue := r.queues[to]
	if queue == nil && len(r.queues) < maxDestinations {
		queue = make(chan []byte, queueLength)
		r.queues[to] = queue
		go r.deliver(to, queue)
	}
	select {
	case queue <- append([]byte(nil), packet...):
	default:
	}
}

func ipv4Addresses(ip []byte) (from, to netip.Addr, ok bool) {
	if len(ip) < 20 || ip[0]>>4 != 4 {
		return from, to, false
	}
	return netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:])), true
}

// deliver returns when the member has gone, or at once if no network of the guest's has it.
func (r *router) deliver(to netip.Addr, queue chan []byte) {
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.queues, to)
	}()
	for _, m := range r.networks {
		member, err := sockets.DialUnix(context.Background(), m.socket(to))
		if err == nil {
			sockets.GrowSendBuffer(member.(*net.UnixConn))
			drain(member, queue)
			return
		}
	}
}

// drain writes packets to a member until it closes the connection, on which it never sends.
func drain(member net.Conn, queue <-chan []byte) {
	defer member.Close()
	closed := make(chan struct{})
	go func() {
		_, _ = member.Read(make([]byte, 1))
		close(closed)
	}()
	for {
		select {
		case packet := <-queue:
			_ = wire.WriteFrame(member, packet)
		case <-closed:
			return
		}
	}
}

// resolve returns the addresses of the running members that have a name.
func (r *router) resolve(name string) (found []netip.Addr) {
	if strings.Contains(name, "/") || strings.HasPrefix(name, ".") {
		return nil
	}
	for _, m := range r.networks {
		files, _ := os.ReadDir(m.nameDir(name))
		for _, f := range files {
			if a, err := netip.ParseAddr(f.Name()); err == nil && m.hasMember(a) {
				found = append(found, a)
			}
		}
		if found != nil {
			break
		}
	}
	return found
}
