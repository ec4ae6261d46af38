package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// preparePostCopy has q wait for memory that may come by post-copy, and tells the source if q
// cannot do that. The migration goes on either way.
func (t *Target) preparePostCopy(
	ctx context.Context, q Listener, offer Offer, openUserfaultfd func() error,
) error {
	// QEMU may manage without the device, where the host lets anyone make the system call.
	noDevice := openUserfaultfd()
	err := q.SetCapabilities(ctx, qemu.Capabilities{PostCopy: true, Preempt: offer.Preempt, LateActivation: true})
	if err != nil {
		why := cmp.Or(noDevice, fmt.Errorf("QEMU may not use /dev/userfaultfd: %w", err))
		t.local.Update(func(s *targetState) { s.NoPostCopy = why.Error() })
		return nil
	}
	t.local.Update(func(s *targetState) { s.PostCopy, s.Preempt = true, offer.Preempt })
	t.mu.Lock()
	t.dialMemory = func() (net.Conn, error) { return q.DialPostCopy(t.listening) }
	t.mu.Unlock()
	return q.ReceiveForPostCopy(ctx)
}

// ReadyForPostCopy reports whether the source may send the guest ahead of its memory.
func (t *Target) ReadyForPostCopy() bool { return t.local.Get().PostCopy }

// serveResumes has q wait for new connections whenever the source asks to resume.
func (t *Target) serveResumes(q Receiver) {
	for done := 0; ; {
		s, err := t.source.WaitFor(t.listening, func(s sourceState) bool { return s.Resumption > done })
		if err != nil {
			return
		}
		t.closeMemoryTunnels()
		// QEMU refuses until it has noticed that they are closed.
		err = q.RecoverPostCopy(t.listening)
		if err == nil {
			done = s.Resumption
			t.local.Update(func(own *targetState) { own.Resumption = done })
			continue
		}
		select {
		case <-t.listening.Done():
			return
		case <-time.After(heartbeat):
		}
	}
}

func (t *Target) closeMemoryTunnels() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, local := range t.memoryTunnels {
		local.Close()
	}
	t.memoryTunnels = nil
}

// PostCopyContext returns a context for calls to a QEMU that may wait for ever for a page.
// It outlasts the source a little, as that hangs up when it has sent the last.
func (t *Target) PostCopyContext(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	if t.memoryMissing {
		go func() {
			cause := t.awaitSourceGone(ctx)
			time.AfterFunc(silenceTimeout, func() { cancel(cause) })
		}()
	}
	return ctx, func() { cancel(nil) }
}

// awaitSourceGone returns when the source has given up, or has been away for as long as it would try.
func (t *Target) awaitSourceGone(ctx context.Context) error {
	for {
		links, changed := t.controlConns.Subscribe()
		var timeout <-chan time.Time
		if links == 0 && t.source.Get().Abandoned {
			return errors.New("the source gave up")
		} else if links == 0 {
			timeout = time.After(recoveryTimeout)
		}
		select {
		case <-changed:
		case <-timeout:
			return fmt.Errorf("%w, and it did not come back within %s", context.Cause(t.sourceLost), recoveryTimeout)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// AwaitMemory returns nil when q has all of the guest's memory.
func (t *Target) AwaitMemory(ctx context.Context, q Receiver) error {
	if !t.memoryMissing {
		return nil
	}
	err := q.Await(ctx, progressInterval, func() (bool, error) {
		m, err := q.Migration(ctx)
		switch {
		case errors.Is(err, qmp.ErrSilent):
			// QEMU's main thread too may be waiting for a page.
			return false, nil
		case err == nil && m.Status.Done() && m.Status.Broken():
			return false, fmt.Errorf("QEMU gave up: %s", cmp.Or(m.Error, string(m.Status)))
		}
		return m.Status == qemu.MigrationCompleted, err
	})
	if err != nil {
		return fmt.Errorf("part of the guest's memory never came: %w", cmp.Or(context.Cause(ctx), err))
	}
	return nil
}
