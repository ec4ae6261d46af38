package supervisor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/bellows-vm/bellows/cli/internal/events"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/driver"
	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

// reasonReceiving is why a VM that is on its way from another host is not available.
const reasonReceiving = events.Receiving

// incoming is the move that brought the VM here, or is bringing it.
type incoming struct {
	peer[targetState, sourceState]
	move *store.Move
	// historyStored is closed when the source's log is here, or will never come. The guest's output waits for that.
	historyStored chan struct{}
	endHistory    func()
	// lostAt is when the main loop first saw that the source is gone.
	lostAt time.Time
	// failure is set if the guest's memory was lost, or the VM was refused.
	failure *runnerapi.Result
}

// acceptSource waits for the source's first state, and for its relay.
func (s *supervisor) acceptSource(stream *os.File) error {
	in := s.incoming
	node, _ := os.Hostname()
	in.local.Set(targetState{Node: node})
	if err := in.connect(stream, yamux.Server); err != nil {
		return err
	}
	silent := time.AfterFunc(moveSilence, func() { in.session.Close() })
	control, _, err := in.accept()
	silent.Stop()
	if err != nil {
		in.lose(errors.New("the source did not start the migration"))
		s.removeReceipt()
		return in.lost.Get()
	}
	go func() {
		in.exchange(control, func() {
			if in.remote.Get().Settled && in.local.Get().Outcome == taken {
				s.removeReceipt()
				in.lose(errors.New("the source is done"))
			}
			s.notify()
		})
		in.endHistory()
	}()
	return nil
}

func newIncoming(move *store.Move) *incoming {
	in := &incoming{move: move, historyStored: make(chan struct{})}
	in.endHistory = sync.OnceFunc(func() { close(in.historyStored) })
	return in
}

func (in *incoming) accept() (conn net.Conn, channel string, err error) {
	conn, err = in.session.Accept()
	if err == nil {
		channel, err = wire.Read[string](conn)
	}
	return conn, channel, err
}

// relayToSource needs the network.
func (s *supervisor) relayToSource() error {
	in := s.incoming
	// The move may wait in the source's queue.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	in.lost.AfterFunc(ctx, func(err error) bool { return err != nil }, func() { in.session.Close(); cancel() })
	s.stopping.AfterFunc(ctx, func(k stopKind) bool { return k != keepRunning }, cancel)
	source, err := in.remote.WaitFor(ctx, func(s sourceState) bool { return s.PortRanges != nil || s.Abort })
	if err != nil || source.Abort {
		return cmp.Or(in.lost.Get(), errors.New("the migration was cancelled"))
	}
	if _, err := MoveVersions.Negotiate(source.Versions); err != nil {
		return err
	}
	packets, _, err := in.accept()
	if err == nil {
		_, err = s.network.RelayToSource(packets, source.PortRanges[len(source.PortRanges)-1])
	}
	return err
}

// serveSource handles the source's further channels, until it has no connection left to relay.
func (s *supervisor) serveSource(r *runner) {
	in := s.incoming
	defer in.session.Close()
	for {
		conn, channel, err := in.accept()
		switch m := r.observed.Get().Migration; {
		case err != nil:
			return
		case channel == historyChannel:
			go func() {
				defer conn.Close()
				defer in.endHistory()
				defer in.failOnLoss(conn)()
				s.warnOf("cannot receive the VM's log", s.output.Replace(func() error {
					return store.ReceiveFiles(conn, string(s.Dir))
				}))
			}()
		case channel == runnerChannel && m != nil:
			go func() {
				local, err := net.DialTimeout("tcp4", netip.AddrPortFrom(r.address, m.Port).String(), moveSilence)
				if err != nil {
					conn.Close()
					return
				}
				sockets.JoinBulk(context.Background(), local, conn)
			}()
		default:
			conn.Close()
		}
	}
}

// afterHistory holds a runner's output until the earlier output is in the log.
type afterHistory struct {
	io.Writer
	stored <-chan struct{}
}

func (w afterHistory) Write(p []byte) (int, error) {
	<-w.stored
	return w.Writer.Write(p)
}

// arriving reports whether the VM is on its way here.
func (s *supervisor) arriving() bool {
	return s.incoming != nil && s.incoming.local.Get().Outcome != taken
}

// receive takes the next step of a VM that is arriving.
func (b *vmRun) receive() {
	in := b.incoming
	lost, source, o := in.lost.Get(), in.remote.Get(), b.current.observed.Get()
	if lost != nil && in.lostAt.IsZero() {
		in.lostAt = time.Now()
		time.AfterFunc(driver.CommitGrace, b.notify)
	}
	giveUp := source.Abort || b.ending() || lost != nil && time.Since(in.lostAt) >= driver.CommitGrace
	if giveUp && !b.Dir.HasRootDisk() {
		// The runner may take the VM at this very moment, so only its disk decides, and only once it is dead.
		in.endHistory()
		b.kill(b.current)
		o = b.current.observed.Get()
	}
	arrived := o.MigrationOf(in.move.ID).Step == runnerapi.StepCompleted || o.Phase == runnerapi.Running
	if o.Result != nil && !arrived {
		in.endHistory()
		b.kill(b.current)
		arrived, in.failure = b.Dir.HasRootDisk(), o.Result
	}
	state := targetState{Node: in.local.Get().Node, Phase: o.Phase, Migration: o.Migration, Result: in.failure}
	if arrived {
		b.take()
		state.Outcome = taken
	}
	if arrived && in.failure != nil {
		b.ended = &runnerapi.Result{Reason: ReasonGuestLost, Message: in.failure.Message, Started: true}
	}
	in.local.Set(state)
	if !arrived {
		d := b.desired()
		d.Stop, d.Incoming = false, &source.Incoming
		b.current.link.Desire(d)
	}
}

// take makes the VM this host's. If that cannot be stored, the root disk still says so.
func (s *supervisor) take() {
	failpoint.At("move-arrived")
	err := s.Dir.MarkTaken(s.incoming.move)
	if err == nil {
		err = s.forgetMove()
	}
	s.warnOf("cannot record that the VM has arrived", err)
	s.warnOf("cannot publish the ports", s.publish())
}

// refuse removes a VM that has not arrived, and tells the source why.
func (s *supervisor) refuse(why *runnerapi.Result) error {
	in := s.incoming
	err := s.Dir.RemoveMoved(in.move)
	in.local.Update(func(t *targetState) { t.Result, t.Outcome = why, refused })
	ctx, cancel := context.WithTimeout(context.Background(), moveSilence)
	defer cancel()
	in.lost.AfterFunc(ctx, func(err error) bool { return err != nil }, cancel)
	if source, _ := in.remote.WaitFor(ctx, func(s sourceState) bool { return s.Settled }); source.Settled {
		s.removeReceipt()
	}
	return err
}

func (s *supervisor) removeReceipt() {
	receipt, err := store.ReceiptOf(s.Dir.Home(), s.incoming.move.ID)
	if err == nil {
		err = receipt.Remove()
	}
	s.warnOf("cannot remove the receipt of a migration", err)
}
