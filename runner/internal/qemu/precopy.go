package qemu

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/units"
)

// A copy of a guest must get its own identity before its workload runs, so the saved workload must be frozen. Only a
// running guest can freeze it, and QEMU decides by itself when to pause. But QEMU cannot get there while its stream is
// not being read. So the reader checks what remains as it goes, and stops shortly before the end to freeze the
// workload. If another pass turns out to be needed, it thaws it again.
const (
	// firstMargin is how much memory may remain when the workload is frozen. It doubles with every second pass, so that
	// the copy ends however fast the guest writes.
	firstMargin = 4 * units.MiB
	// maxExpansion is the memory that a byte of the stream can stand for: a page of zeros takes 9 bytes.
	maxExpansion = 4096 / 9
	// minStep is the least that is read between two checks, and the size of the socket's buffer.
	minStep = 64 * units.KiB
	// frozenStep is the step while the workload is frozen, when a check would only prolong that.
	frozenStep = units.MiB
)

// ErrNotFrozen means that PreCopy could not freeze the workload before the pause. Freeze it first, and use Save.
var ErrNotFrozen = errors.New("the guest was paused before its workload could be frozen")

// Freezer freezes and thaws a guest's workload.
type Freezer interface {
	Freeze(context.Context) error
	Thaw(context.Context) error
}

// PreCopy is Save for a guest that runs until nearly all its memory has been copied. It calls saved as soon as QEMU has
// written everything, with the guest paused and its workload frozen, while store may still be running. Call CancelSave
// to let the guest run again.
func (p *Process) PreCopy(ctx context.Context, w Freezer, store func(io.Reader) error, saved func() error) error {
	if p.hardware.SinglePassOnly() && Major(p.version) >= 11 {
		return ErrNotFrozen // It cannot be made to pause after exactly one pass.
	}
	// With no downtime allowed, QEMU pauses after one pass.
	params := Parameters{Bandwidth: unlimited}
	if !p.hardware.SinglePassOnly() {
		params.Downtime = 1
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := &pacedStream{process: p, workload: w}
	stream.running, stream.paused = context.WithCancel(ctx)
	defer stream.paused()
	return p.save(ctx, saveSteps{
		params: params,
		prepare: func(socket *os.File) error {
			if err := stream.watchForPause(); err != nil {
				return err
			}
			return unix.SetsockoptInt(int(socket.Fd()), unix.SOL_SOCKET, unix.SO_SNDBUF, int(minStep))
		},
		store: func(r io.Reader) error {
			stream.Reader = r
			return store(stream)
		},
		saved: func() error {
			if !stream.finish() {
				return ErrNotFrozen
			}
			return saved()
		},
	})
}

// pacedStream freezes the workload just before the end of QEMU's stream.
type pacedStream struct {
	io.Reader
	process  *Process
	workload Freezer
	// running ends when the guest is paused.
	running context.Context
	paused  context.CancelFunc
	// step is how much may be read before the next check.
	step units.Bytes
	// mu guards frozen, and is held while a request to the guest is open.
	mu     sync.Mutex
	frozen bool
}

// watchForPause must be called before the stream starts. It then relies on the event alone: from the pause on, QEMU
// answers no command until the rest of its stream has been read.
func (s *pacedStream) watchForPause() error {
	events, _ := s.process.monitor.Events(s.running)
	go func() {
		for e := range events {
			if e.Event == "STOP" {
				s.paused()
			}
		}
	}()
	state, err := s.process.RunState(s.running)
	if err == nil && state != StateRunning {
		return ErrNotFrozen
	}
	return err
}

// finish reports whether the workload of the paused guest is frozen. No request is sent after it.
func (s *pacedStream) finish() bool {
	s.paused()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.frozen
}

func (s *pacedStream) Read(data []byte) (int, error) {
	if s.step <= 0 {
		if err := s.check(); err != nil {
			return 0, err
		}
	}
	n, err := s.Reader.Read(data[:min(units.Bytes(len(data)), s.step)])
	s.step -= units.Bytes(n)
	if errors.Is(err, io.EOF) && !s.finish() {
		err = ErrNotFrozen // The store must not keep this stream.
	}
	return n, err
}

func (s *pacedStream) check() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	m, err := s.process.Migration(s.running)
	var freeze bool
	freeze, s.step = pace(m)
	switch {
	case err != nil || freeze == s.frozen:
	case freeze:
		err = s.workload.Freeze(s.running)
		s.frozen = err == nil
	default:
		s.frozen = false
		err = s.workload.Thaw(s.running)
	}
	if s.running.Err() == nil {
		return err
	} else if !s.frozen {
		return ErrNotFrozen
	}
	s.step = unlimited
	return nil
}

// pace says whether the workload should now be frozen, and how much of the stream can be read before that may change.
func pace(m Migration) (freeze bool, step units.Bytes) {
	margin := firstMargin << min(max(m.Passes-1, 0)/2, 30)
	switch {
	case m.RAM.Syncs == 0: // QEMU does not know yet what remains.
		return false, minStep
	case m.RAM.Remaining <= margin:
		return true, frozenStep
	default:
		return false, max((m.RAM.Remaining-margin)/maxExpansion, minStep)
	}
}
