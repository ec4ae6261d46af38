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
)

// maxFrame fits a segment of the largest size that segmentation offload produces.
const maxFrame = virtioHeaderSize + 1<<16 + 64

// WakeProxy holds a suspended guest's addresses. It answers ARP and TCP keepalives, so that the guest stays reachable
// and its idle connections stay open. It buffers what clients send and replays that when the guest runs again, so that
// no client has to retransmit. It captures from before the guest is paused until after it runs, because a paused QEMU
// still reads frames from its taps and may lose them.
type WakeProxy struct {
	// WakeReason describes the first packet from a client, once there is one.
	WakeReason watch.Value[string]

	taps []*proxyTap
}

type proxyTap struct {
	tap
	socket *os.File

	mu sync.Mutex
	// device is open while there is no QEMU.
	device *os.File
	// guestPaused means that the guest receives nothing. At other times only TCP is buffered, as it ignores duplicates.
	guestPaused bool
	// requests has the earliest client packets that fit, and finPackets the latest FINs and RSTs.
	requests, finPackets [][]byte
	requestBytes         int
	replied              map[netip.AddrPort]bool
	repliedSince         time.Time
}

// StartWakeProxy starts a proxy, which only captures until AttachTaps.
func (n *Network) StartWakeProxy() (*WakeProxy, error) {
	p := &WakeProxy{}
	for _, t := range n.taps {
		socket, err := packetSocket(t.name, unix.ETH_P_ALL, nil)
		if err != nil {
			p.Close()
			return nil, fmt.Errorf("listen on %s: %w", t.name, err)
		}
		nic := &proxyTap{tap: t, socket: os.NewFile(uintptr(socket), t.name)}
		p.taps = append(p.taps, nic)
		go func() {
			for buf := make([]byte, maxFrame); ; {
				n, err := nic.socket.Read(buf)
				if err != nil {
					return
				}
				p.handle(nic, buf[:n])
			}
		}()
	}
	return p, nil
}

// BufferUDP must be called just before the guest is paused. Until then only TCP is buffered.
func (p *WakeProxy) BufferUDP() {
	for _, nic := range p.taps {
		nic.mu.Lock()
		nic.guestPaused = true
		nic.mu.Unlock()
	}
}

// ImportFrames takes another proxy's ExportFrames.
func (p *WakeProxy) ImportFrames(frames [][]byte) {
	p.BufferUDP()
	for _, nic := range p.taps {
		for _, frame := range frames {
			if nic.name == overlayTap {
				p.handle(nic, frame)
			}
		}
	}
}

// ExportFrames returns the frames that were buffered on the overlay.
func (p *WakeProxy) ExportFrames() (frames [][]byte) {
	for _, nic := range p.taps {
		if nic.name == overlayTap {
			frames = nic.buffered()
		}
	}
	return frames
}

func (p *WakeProxy) handle(nic *proxyTap, packet []byte) {
	const maxFINPackets = 256
	frame := packet[min(len(packet), virtioHeaderSize):]
	nic.mu.Lock()
	defer nic.mu.Unlock()
	switch s, ok := parseSegment(frame); {
	case !ok:
		nic.reply(arpReply(frame, nic.guest))
	case !nic.hasAddress(s.to.Addr()):
	case s.fromClient(nic.server):
		if (nic.guestPaused || !s.udp) && nic.requestBytes+len(packet) <= maxBuffered {
			nic.requests, nic.requestBytes = append(nic.requests, slices.Clone(packet)), nic.requestBytes+len(packet)
		}
		if p.WakeReason.Get() == "" {
			p.WakeReason.Set(fmt.Sprintf("a packet came from %s for port %d", s.from.Addr(), s.to.Port()))
		}
	case s.has(flagFIN|flagRST) && s.payload == 0 && len(packet) < 256:
		nic.finPackets = append(nic.finPackets[max(len(nic.finPackets)-maxFINPackets+1, 0):], slices.Clone(packet))
	case nic.mayReply(s.from):
		nic.reply(s.keepaliveReply())
	}
}

// mayReply limits the rate of replies to each client, since some answer an unexpected ACK, which would loop for ever.
func (t *proxyTap) mayReply(client netip.AddrPort) bool {
	const window, maxClients = 500 * time.Millisecond, 1 << 14
	if time.Since(t.repliedSince) > window {
		t.replied, t.repliedSince = map[netip.AddrPort]bool{}, time.Now()
	}
	if t.replied[client] || len(t.replied) >= maxClients {
		return false
	}
	t.replied[client] = true
	return true
}

func (t *proxyTap) reply(frame []byte) {
	if frame != nil && t.device != nil {
		_, _ = t.device.Write(append(make([]byte, virtioHeaderSize), frame...))
	}
}

func (t *proxyTap) buffered() [][]byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Concat(t.requests, t.finPackets)
}

// AttachTaps starts replying in the guest's place. No QEMU may have the taps open.
func (p *WakeProxy) AttachTaps() (err error) {
	for _, nic := range p.taps {
		device, failure := nic.open()
		err = errors.Join(err, failure, unix.IoctlSetPointerInt(nic.fd, unix.TUNSETVNETHDRSZ, virtioHeaderSize))
		if failure != nil {
			continue
		}
		nic.mu.Lock()
		nic.device, nic.guestPaused = device, true
		nic.reply(announcement(nic.guest))
		nic.mu.Unlock()
		// Drain the tap, or the resumed guest would first receive stale frames.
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

// DetachTaps frees the taps for a QEMU.
func (p *WakeProxy) DetachTaps() {
	for _, nic := range p.taps {
		nic.mu.Lock()
		nic.guestPaused = false
		if nic.device != nil {
			nic.device.Close()
			nic.device = nil
		}
		nic.mu.Unlock()
	}
}

// Close stops the proxy. It does not wait for the kernel, which takes some milliseconds.
func (p *WakeProxy) Close() {
	p.DetachTaps()
	for _, nic := range p.taps {
		_ = nic.socket.SetReadDeadline(time.Now())
		go nic.socket.Close()
	}
}

// Replay sends the buffered frames to the running guest, and closes the proxy.
func (p *WakeProxy) Replay() {
	p.DetachTaps()
	for _, nic := range p.taps {
		send(nic.socket, nic.buffered())
	}
	p.Close()
}

// tap is a tap device. Its descriptor is kept out of Go's poller, which every frame would wake.
type tap struct {
	name string
	fd   int
	server
}

func (t tap) open() (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(t.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), t.name), nil
}
