package hostnet

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/proto/wire"
)

var (
	passtGateway = netip.MustParseAddr("203.0.113.1")
	// passtResolver is where a guest with outbound traffic sends its DNS queries.
	passtResolver = netip.MustParseAddr("203.0.113.53")
)

const (
	outboundLink = "outbound"
	passtTimeout = 10 * time.Second
)

// StartPasst starts passt in the caller's namespace, where it translates the guest's packets into ordinary sockets.
// Pass the returned socket to Outbound; passt exits when it is closed.
func StartPasst(guest Guest, log *os.File) (socket *os.File, pid int, err error) {
	ours, theirs, err := sockets.UnixPair()
	if err != nil {
		return nil, 0, err
	}
	defer ours.Close()
	// Without --no-map-gw, the guest could reach what listens on the host's loopback.
	cmd := exec.Command("passt", "--foreground", "--quiet", "--fd", "3", "--ipv4-only", "--no-map-gw",
		"--no-dhcp", "--mtu", "1500",
		"--address", guest.Prefix().Addr().String(), "--gateway", passtGateway.String(),
		"--dns-forward", passtResolver.String())
	cmd.ExtraFiles, cmd.Stderr, cmd.Dir, cmd.SysProcAttr = []*os.File{theirs}, log, "/", &syscall.SysProcAttr{Setsid: true}
	from, _ := log.Seek(0, io.SeekEnd)
	err = cmd.Start()
	theirs.Close()
	if errors.Is(err, exec.ErrNotFound) {
		return nil, 0, errors.New("outbound traffic needs passt, which is not installed (Debian: apt install passt)")
	} else if err != nil {
		return nil, 0, err
	}
	if err := awaitPasst(ours, guest.Prefix().Addr()); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		output, _ := io.ReadAll(io.NewSectionReader(log, from, 500))
		return nil, 0, fmt.Errorf("passt, which carries outbound traffic, did not start: %s",
			bytes.ReplaceAll(bytes.TrimSpace(output), []byte("\n"), []byte("; ")))
	}
	socket, err = ours.File()
	return socket, cmd.Process.Pid, err
}

// awaitPasst sends an ARP request for the gateway's address, which passt answers once it is up.
func awaitPasst(conn net.Conn, guest netip.Addr) error {
	mac, own := netdev.MAC(guest), guest.AsSlice()
	const etherTypeARP, askForIPv4 = "\x08\x06", "\x00\x01\x08\x00\x06\x04\x00\x01"
	request := slices.Concat(bytes.Repeat([]byte{0xff}, 6), mac, []byte(etherTypeARP+askForIPv4), mac,
		own, make([]byte, 6), passtGateway.AsSlice())
	_ = conn.SetDeadline(time.Now().Add(passtTimeout))
	if err := wire.WriteFrame(conn, request); err != nil {
		return err
	}
	_, err := wire.ReadFrame(conn)
	return err
}

// Outbound routes the guest's outbound traffic through a socket from StartPasst. The route starts on the overlay, so
// these connections also survive migration.
func (h *Network) Outbound(socket *os.File) error {
	defer socket.Close()
	passt, err := net.FileConn(socket)
	if err != nil {
		return err
	}
	tap, link, err := netdev.Tap(outboundLink, false)
	if err != nil {
		return err
	}
	// passt frames packets as package wire does, with a four-byte length prefix.
	go readPackets(tap, func(frame []byte) { _ = wire.WriteFrame(passt, frame) })
	go writePackets(tap, passt)
	return errors.Join(
		netlink.LinkSetHardwareAddr(link, netdev.MAC(h.guest.Prefix().Addr())),
		netdev.Enable(link, netdev.Forwarding), netdev.Up(netdev.Here, link),
		neighbour(link, passtGateway, passtGateway),
		netlink.RouteAdd(&netlink.Route{
			LinkIndex: link.Attrs().Index, Gw: passtGateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK),
		}))
}
