package network

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// maxFrame has room for a segment that the kernel has left for the guest to split.
const maxFrame = virtioHeaderSize + 1<<16 + 32

// WakeProxy stands in for a guest that sleeps. It answers ARP and TCP keepalives, so that the guest
// can be found and its idle connections last. It keeps what clients send, and hands that to the
// guest when it runs again, so that no client has to send anything twice.
//
// It listens from before the guest is paused until after it runs, because a QEMU that is paused
// takes frames from its taps and may lose them.
type WakeProxy struct {
	// WakeReason says who has called, once someone has.
	WakeReason watch.Value[string]

	ports []runnerapi.Port
	taps  []*proxyTap
}

// proxyTap is one of the guest's interfaces.
type proxyTap struct {
	tap
	socket *os.File

	mu sync.Mutex
	// device is open while there is no QEMU.
	device *os.File
	// guestPaused means that the guest does not get what comes. At other times only TCP is kept,
	// which ignores what it gets twice.
	guestPaused bool
	// requests keeps the first that fit, and closings the last, so neither crowds the other out.
	requests, closes [][]byte
	requestBytes     int
	replied          map[netip.AddrPort]bool
	repliedSince     time.Time
}

// StartWakeProxy starts a doorman, who only listens until StandIn.
func (n *Network) StartWakeProxy() (*WakeProxy, error) {
	d := &WakeProxy{ports: n.ports}
	for _, t := range n.taps {
		socket, err := packetSocket(t.name, unix.ETH_P_ALL, nil)
		if err != nil {
			d.Close()
			return nil, fmt.Errorf("listen on %s: %w", t.name, err)
		}
		door := &proxyTap{tap: t, socket: os.NewFile(uintptr(socket), t.name)}
		d.taps = append(d.taps, door)
		go func() {
			for buf := make([]byte, maxFrame); ; {
				n, err := door.socket.Read(buf)
				if err != nil {
					return
				}
				d.handle(door, buf[:n])
			}
		}()
	}
	return d, nil
}

// BufferUDP is for the moment at which the guest is paused.
func (d *WakeProxy) BufferUDP() {
	for _, door := range d.taps {
		door.mu.Lock()
		door.guestPaused = true
		door.mu.Unlock()
	}
}

// ImportFrames takes frames that another doorman has kept on the overlay.
func (d *WakeProxy) ImportFrames(frames [][]byte) {
	d.BufferUDP()
	for _, door := range d.taps {
		for _, frame := range frames {
			if door.name == overlayTap {
				d.handle(door, frame)
			}
		}
	}
}

// ExportFrames returns the frames for Keep.
func (d *WakeProxy) ExportFrames() (frames [][]byte) {
	for _, door := range d.taps {
		if door.name == overlayTap {
			frames = door.buffered()
		}
	}
	return frames
}

func (d *WakeProxy) handle(door *proxyTap, headed []byte) {
	const mostClosings = 256
	frame := headed[min(len(headed), virtioHeaderSize):]
	door.mu.Lock()
	defer door.mu.Unlock()
	switch s, ok := parseSegment(frame); {
	case !ok:
		door.reply(arpReply(frame, door.guest))
	case s.to.Addr() != door.guest:
	case s.fromClient(door.guest, d.ports):
		if (door.guestPaused || !s.udp) && door.requestBytes+len(headed) <= maxBuffered {
			door.requests, door.requestBytes = append(door.requests, slices.Clone(headed)), door.requestBytes+len(headed)
		}
		if d.WakeReason.Get() == "" {
			d.WakeReason.Set(fmt.Sprintf("a packet came from %s for port %d", s.from.Addr(), s.to.Port()))
		}
	case s.has(flagFIN|flagRST) && s.payload == 0 && len(headed) < 256:
		door.closes = append(door.closes[max(len(door.closes)-mostClosings+1, 0):], slices.Clone(headed))
	case door.mayReply(s.from):
		door.reply(s.keepaliveReply())
	}
}

// mayReply is true once in a while for each client. Some answer a reply that they did not ask for,
// and that must not go on for ever.
func (d *proxyTap) mayReply(client netip.AddrPort) bool {
	const while, mostClients = 500 * time.Millisecond, 1 << 14
	if time.Since(d.repliedSince) > while {
		d.replied, d.repliedSince = map[netip.AddrPort]bool{}, time.Now()
	}
	if d.replied[client] || len(d.replied) >= mostClients {
		return false
	}
	d.replied[client] = true
	return true
}

// reply sends a frame, unless it is nil, as if the guest had.
func (d *proxyTap) reply(frame []byte) {
	if frame != nil && d.device != nil {
		_, _ = d.device.Write(append(make([]byte, virtioHeaderSize), frame...))
	}
}

func (d *proxyTap) buffered() [][]byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Concat(d.requests, d.closes)
}

// AttachTaps takes the taps over. No QEMU may have them.
func (d *WakeProxy) AttachTaps() (err error) {
	for _, door := range d.taps {
		device, failure := door.open()
		err = errors.Join(err, failure, unix.IoctlSetPointerInt(door.fd, unix.TUNSETVNETHDRSZ, virtioHeaderSize))
		if failure != nil {
			continue
		}
		door.mu.Lock()
		door.device, door.guestPaused = device, true
		door.reply(announcement(door.guest))
		door.mu.Unlock()
		// Or the guest would get, when it wakes, whatever came first and long ago.
		go func() {
			for buf := make([]byte, 64); ; {
				if _, err := device.Read(buf); err != nil {
					return
				}
			}
		}()
	}
	return err
}

// DetachTaps leaves the taps to a QEMU.
func (d *WakeProxy) DetachTaps() {
	for _, door := range d.taps {
		door.mu.Lock()
		door.guestPaused = false
		if door.device != nil {
			door.device.Close()
			door.device = nil
		}
		door.mu.Unlock()
	}
}

// Close ends the doorman. The kernel takes some milliseconds over it, so it does not wait.
func (d *WakeProxy) Close() {
	d.DetachTaps()
	for _, door := range d.taps {
		_ = door.socket.SetReadDeadline(time.Now())
		go door.socket.Close()
	}
}

// Replay hands a guest that runs what was kept for it, and ends the doorman.
func (d *WakeProxy) Replay() {
	d.DetachTaps()
	for _, door := range d.taps {
		send(door.socket, door.buffered())
	}
	d.Close()
}

// tap is a tap device. Its descriptor is kept from Go's poller, which every frame would wake.
type tap struct {
	name  string
	fd    int
	guest netip.Addr
}

func (t tap) open() (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(t.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), t.name), nil
}
