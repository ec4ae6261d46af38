package migrate

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/latest"
	"github.com/bellows-vm/bellows/internal/splice"
	"github.com/bellows-vm/bellows/internal/unixsock"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// Target is the receiving end of one migration. Call AwaitOffer, Receive and AwaitCommit,
// then Runs and AwaitMemory, and in any case Finish.
type Target struct {
	own    latest.Value[targetState]
	source latest.Value[sourceState]
	// sourceLost ends, with the reason, when a control connection does.
	sourceLost context.Context
	loseSource context.CancelCauseFunc
	stop       func()
	talks      sync.WaitGroup
	// memoryMissing is whether the guest was received ahead of its memory.
	memoryMissing bool

	mu sync.Mutex
	// tunnels has the connections to QEMU that wait for their other half.
	tunnels map[channel]net.Conn
}

// Listen waits for the source on a port of every address.
func Listen(in runnerapi.Incoming, port uint16) (*Target, error) {
	config, err := tlsConfig(in.ID, in.Secret)
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", fmt.Sprintf(":%d", port), config)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	t := &Target{tunnels: map[channel]net.Conn{}, stop: stop}
	t.sourceLost, t.loseSource = context.WithCancelCause(context.Background())
	context.AfterFunc(ctx, func() { listener.Close() })
	t.talks.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			t.talks.Go(func() { t.serve(ctx, conn) })
		}
	})
	return t, nil
}

func (t *Target) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	stopWatching := context.AfterFunc(ctx, func() { conn.Close() })
	c, err := greet(conn, "")
	if stopWatching(); err != nil {
		return
	}
	if c == controlChannel {
		err := converse(ctx, conn, &t.own, &t.source)
		t.loseSource(fmt.Errorf("lost the source: %w", err))
		return
	}
	t.mu.Lock()
	local := t.tunnels[c]
	delete(t.tunnels, c)
	t.mu.Unlock()
	if local != nil {
		splice.Join(ctx, local, conn)
	}
}

// whileSourceIsThere returns a context that also ends when the source gives up or is lost.
func (t *Target) whileSourceIsThere(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	stop := context.AfterFunc(t.sourceLost, func() { cancel(cmp.Or(t.source.Get().err(), context.Cause(t.sourceLost))) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

func (s sourceState) err() error {
	if s.Failure == "" {
		return nil
	}
	return errors.New("the source gave up: " + s.Failure)
}

// AwaitOffer returns the VM that the source wants to send.
func (t *Target) AwaitOffer(ctx context.Context) (Offer, error) {
	ctx, cancel := t.whileSourceIsThere(ctx)
	defer cancel()
	s, err := t.source.Await(ctx, func(s sourceState) bool { return s.Offer != nil })
	if err != nil {
		return Offer{}, err
	}
	failpoint.At("target-offered")
	return *s.Offer, nil
}

// Receive returns nil when q, which was started for the offer, holds the paused guest and
// its disk, and the source has been told so. It makes a socket in dir for a moment, and
// calls openUserfaultfd if the source asks for post-copy.
func (t *Target) Receive(ctx context.Context, q *qemu.Process, dir, baseDigest string, openUserfaultfd func() error) error {
	ctx, cancel := t.whileSourceIsThere(ctx)
	defer cancel()
	if err := errors.Join(t.prepareDisk(ctx, q, dir), t.prepareMemory(ctx, q, openUserfaultfd)); err != nil {
		return err
	}
	failpoint.At("target-started")
	t.own.Update(func(s *targetState) { s.Ready, s.BaseDigest = true, baseDigest })
	err := q.Await(ctx, heartbeat, func() (bool, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, silence, fmt.Errorf("QEMU was silent for %s", silence))
		defer cancel()
		state, err := q.RunState(ctx)
		return state == qemu.StatePaused, err
	})
	if err != nil {
		return err
	}
	failpoint.At("target-loaded")
	// From here on nobody else can write to the disk.
	if err := q.StopExports(ctx); err != nil {
		return err
	}
	if t.ReadyForPostCopy() {
		m, err := q.Migration(ctx)
		if err != nil {
			return err
		}
		t.memoryMissing = m.Status != qemu.MigrationCompleted
	}
	t.own.Update(func(s *targetState) { s.Received = true })
	return nil
}

func (t *Target) expect(c channel, local net.Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tunnels[c] = local
}

func (t *Target) prepareDisk(ctx context.Context, q *qemu.Process, dir string) error {
	path := filepath.Join(dir, "nbd.sock")
	listener, err := unixsock.Listen(path)
	if err != nil {
		return err
	}
	defer os.Remove(path)
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := q.ExportDisks(ctx, file); err != nil {
		return err
	}
	for _, disk := range q.Hardware.CopiedDisks() {
		local, err := unixsock.Dial(ctx, path)
		if err != nil {
			return err
		}
		t.expect(channelOf(disk), local)
	}
	return nil
}

func (t *Target) prepareMemory(ctx context.Context, q *qemu.Process, openUserfaultfd func() error) error {
	local, theirs, err := unixsock.Pair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	t.expect(memoryChannel, local)
	if err := q.SetCapabilities(ctx, qemu.Capabilities{LateActivation: true}); err != nil {
		return err
	}
	if offer := t.source.Get().Offer; offer != nil && offer.PostCopy {
		t.preparePostCopy(ctx, q, openUserfaultfd)
	}
	return q.ReceiveState(ctx, theirs)
}

// AwaitCommit waits for the source's decision.
// Losing the source does not end the wait, since it may have committed: then this
// is the only copy. Only ctx does, when the driver has the answer.
func (t *Target) AwaitCommit(ctx context.Context) (Handover, error) {
	s, err := t.source.Await(ctx, func(s sourceState) bool { return s.Committed || s.Failure != "" })
	return s.Handover, cmp.Or(err, s.err())
}

// Runs tells the source that the guest runs here.
func (t *Target) Runs() { t.own.Update(func(s *targetState) { s.Running = true }) }

// Finish ends the migration, and tells the source of the failure, if there is one.
// It returns at once for a guest that runs, and stops listening soon after.
func (t *Target) Finish(failure error) {
	cleanUp := func() {
		t.stop()
		t.talks.Wait()
		for _, unused := range t.tunnels {
			unused.Close()
		}
	}
	if failure != nil {
		t.own.Set(targetState{Failure: failure.Error()})
		cleanUp()
		return
	}
	// Long enough for a source that lost its connection to come back and hear it.
	time.AfterFunc(2*heartbeat, cleanUp)
}
