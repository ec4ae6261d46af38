package network

import (
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
)

// maxBuffered bounds the bytes of the frames that are buffered for a guest. They fit in one message.
const maxBuffered = 256 << 10

// Recorder keeps the latest TCP segments sent to the guest on the overlay, for a migration's target to replay. Those
// that arrive while the guest is paused would otherwise be lost, and retransmitted only after 200 ms or more: ten times
// the pause. The guest may get some twice, which TCP ignores.
type Recorder struct {
	socket *os.File
	mu     sync.Mutex
	frames []recordedFrame
	size   int
}

type recordedFrame struct {
	at   time.Time
	data []byte
}

func overlaySocket(protocol uint16) (*os.File, error) {
	fd, err := packetSocket(overlayTap, protocol, nil)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), overlayTap), nil
}

// Record starts recording. Without an overlay, or permission to capture on it, nothing is recorded
// and TCP recovers by retransmitting.
func (n *Network) Record() *Recorder {
	r := &Recorder{}
	i := slices.IndexFunc(n.taps, func(t tap) bool { return t.name == overlayTap })
	if i < 0 {
		return r
	}
	guest := netdev.MAC(n.taps[i].guest)
	var err error
	r.socket, err = overlaySocket(unix.ETH_P_ALL)
	if err != nil {
		return r
	}
	go func() {
		for buf := make([]byte, maxFrame); ; {
			n, err := r.socket.Read(buf)
			if err != nil {
				return
			}
			if isTCPTo(guest, buf[min(n, virtioHeaderSize):n]) {
				r.add(time.Now(), buf[:n])
			}
		}
	}()
	return r
}

func isTCPTo(mac net.HardwareAddr, frame []byte) bool {
	p, ok := parsePacket(frame)
	return ok && p.protocol == unix.IPPROTO_TCP && string(frame[:len(mac)]) == string(mac)
}

func (r *Recorder) add(now time.Time, frame []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.frames, r.size = append(r.frames, recordedFrame{now, append([]byte(nil), frame...)}), r.size+len(frame)
	for r.size > maxBuffered {
		r.frames, r.size = r.frames[1:], r.size-len(r.frames[0].data)
	}
}

// Since returns the frames that were sent from then on.
func (r *Recorder) Since(t time.Time) (frames [][]byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.frames {
		if !f.at.Before(t) {
			frames = append(frames, f.data)
		}
	}
	return frames
}

// Close stops recording. It does not wait for the kernel, which takes some milliseconds.
func (r *Recorder) Close() { go r.socket.Close() }

// Replay injects frames from a Recorder. It ignores errors, as TCP retransmits.
func Replay(frames [][]byte) {
	if len(frames) == 0 {
		return
	}
	socket, err := overlaySocket(0)
	if err != nil {
		return
	}
	defer socket.Close()
	send(socket, frames)
}
