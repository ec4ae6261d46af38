package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// postCopyRule returns a function that decides, from the number of passes so far, when to switch to post-copy.
func (s *Source) postCopyRule(ctx context.Context) (func(passes int) bool, error) {
	h := s.Offer.Hardware
	switch {
	case !s.target.Get().PostCopy:
		return func(int) bool { return false }, nil
	case failpoint.Enabled("source-post-copy-after-one-pass"):
		return func(passes int) bool { return passes > 1 }, nil
	case !h.SinglePassOnly():
		return pausesExhausted, nil
	}
	// The only pass ends with the pause, so the choice must be made in advance.
	rate, err := s.QEMU.DirtyRate(ctx)
	needed := outrunsOnePass(rate, h.BootMemory+h.Plugged, s.Request.Bandwidth)
	return func(int) bool { return needed }, err
}

func (s *Source) sendForPostCopy(ctx context.Context, resume bool) error {
	listener, err := s.QEMU.SendForPostCopy(ctx, resume)
	if err == nil {
		s.route.forward(s.tunnels, listener, memoryChannel)
	}
	return err
}

// beginPostCopy returns nil when the target has everything except memory, and is paused. Whatever it returns, the guest
// can never run here again, as QEMU cannot roll back a post-copy. The target needs pages to load the devices, so this
// waits as long as a guest would.
func (s *Source) beginPostCopy(ctx context.Context) error {
	s.status.PostCopy = true
	s.local.Update(func(local *sourceState) { local.PostCopyBegun = true })
	err := s.watchPostCopy(ctx, recoveryTimeout, func(ctx context.Context) error {
		if err := s.QEMU.ContinueMigration(ctx); err != nil {
			return err
		}
		return s.awaitWhileSending(ctx, func(t targetState) bool { return t.Received })
	})
	if err == nil {
		return nil
	}
	err = s.failPostCopy(err)
	s.local.Set(sourceState{Failure: err.Error()})
	s.closeControl()
	s.step(runnerapi.StepFailed)
	return err
}

// finishPostCopy follows the commit, and returns nil when all memory has been sent. It reconnects after a break, while
// the guest waits for its pages.
func (s *Source) finishPostCopy(ctx context.Context) error {
	defer func() {
		s.closeTunnels()
		s.closeControl()
	}()
	s.lastProgress.Set(time.Now())
	err := s.watchPostCopy(ctx, silenceTimeout, s.sendPages)
	for err != nil && s.mayRecover(ctx, err) {
		err = s.recoverPostCopy(ctx)
	}
	if err != nil {
		s.local.Update(func(local *sourceState) { local.Abandoned = true })
		return s.failPostCopy(err)
	}
	s.status.Step = runnerapi.StepCompleted
	return nil
}

// mayRecover is false once either side is known to be gone, or the guest has waited long enough.
func (s *Source) mayRecover(ctx context.Context, cause error) bool {
	gone := ctx.Err() != nil || s.target.Get().Failure != "" || errors.Is(cause, syscall.ECONNREFUSED)
	return !gone && time.Since(s.lastProgress.Get()) < recoveryTimeout
}

func (s *Source) sendPages(ctx context.Context) error {
	s.step(runnerapi.StepPostCopy)
	if err := s.awaitWhileSending(ctx, func(t targetState) bool { return t.Running }); err != nil {
		return err
	}
	s.status.Downtime = cmp.Or(s.status.Downtime, units.ToMillis(time.Since(s.paused)))
	return s.QEMU.Await(ctx, progressInterval, func() (bool, error) {
		m, err := s.postCopyProgress(ctx)
		s.step(runnerapi.StepPostCopy)
		return m.Status == qemu.MigrationCompleted, err
	})
}

// awaitWhileSending waits for a state of the target, which may need pages to reach it.
func (s *Source) awaitWhileSending(ctx context.Context, wanted func(targetState) bool) error {
	for {
		waiting, cancel := context.WithTimeout(ctx, silenceTimeout/4)
		_, err := s.target.WaitFor(waiting, wanted)
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
		// A QEMU that fails or hangs makes no progress, so the caller times out.
		_, _ = s.postCopyProgress(ctx)
	}
}

func (s *Source) postCopyProgress(ctx context.Context) (qemu.Migration, error) {
	before := s.status.RAM.Transferred
	m, err := s.progress(ctx)
	if s.status.RAM.Transferred != before {
		s.lastProgress.Set(time.Now())
	}
	return m, err
}

// recoverPostCopy makes one attempt to finish over new connections.
func (s *Source) recoverPostCopy(ctx context.Context) error {
	s.closeTunnels()
	s.closeControl()
	m, err := s.awaitStatus(ctx, func(status qemu.MigrationStatus) bool { return status.Done() || status.Broken() })
	if err != nil || m == qemu.MigrationCompleted {
		return err
	}
	time.Sleep(heartbeat)
	conn, err := s.route.dial(ctx, controlChannel)
	if err != nil {
		return fmt.Errorf("cannot reach the target: %w", err)
	}
	s.local.Update(func(local *sourceState) { local.Resumption++ })
	s.control, s.closeControl = context.WithCancel(context.Background())
	s.tunnels, s.closeTunnels = context.WithCancel(context.Background())
	s.startControl(conn, func(error) {})
	err = s.watchPostCopy(ctx, silenceTimeout, func(ctx context.Context) error {
		_, err := s.target.WaitFor(ctx, func(t targetState) bool { return t.Resumption == s.local.Get().Resumption })
		if err == nil {
			err = s.sendForPostCopy(ctx, true)
		}
		if err == nil {
			_, err = s.awaitStatus(ctx, func(status qemu.MigrationStatus) bool { return status != qemu.MigrationPostCopyPaused })
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.watchPostCopy(ctx, silenceTimeout, s.sendPages)
}

func (s *Source) awaitStatus(
	ctx context.Context, wanted func(qemu.MigrationStatus) bool,
) (status qemu.MigrationStatus, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, silenceTimeout,
		fmt.Errorf("QEMU did not resume the post-copy within %s", silenceTimeout))
	defer cancel()
	err = s.QEMU.Await(ctx, progressInterval, func() (bool, error) {
		m, err := s.QEMU.Migration(ctx)
		status = m.Status
		return wanted(status), err
	})
	return status, err
}

// watchPostCopy runs work, and cancels it if the target is lost or lastProgress does not change for timeout.
func (s *Source) watchPostCopy(ctx context.Context, timeout time.Duration, work func(context.Context) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() {
		for ctx.Err() == nil {
			_, progressed := s.lastProgress.Subscribe()
			select {
			case <-progressed:
			case <-ctx.Done():
			case <-time.After(timeout):
				fail(fmt.Errorf("the copy made no progress for %s", timeout))
			}
		}
	}()
	defer context.AfterFunc(s.control, func() { fail(errors.New("lost the target")) })()
	if err := work(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func (s *Source) failPostCopy(cause error) error {
	s.closeTunnels()
	why := cmp.Or(s.target.Get().Failure, cause.Error())
	s.status.Step = runnerapi.StepFailed
	s.status.Failure = runnerapi.Problemf(runnerapi.ReasonPostCopyFailed, "the guest was lost during post-copy: %s", why)
	return s.status.Failure
}

// preparePostCopy prepares q for post-copy, or tells the source why it cannot. The migration continues either way.
func (t *Target) preparePostCopy(ctx context.Context, q IncomingQEMU, openUserfaultfd func() error) error {
	// QEMU does not need the device on a host that allows the unprivileged system call.
	noDevice := openUserfaultfd()
	err := q.SetCapabilities(ctx, qemu.Capabilities{PostCopy: true, Preempt: t.offer.Preempt, LateActivation: true})
	if err != nil {
		why := cmp.Or(noDevice, fmt.Errorf("QEMU may not use /dev/userfaultfd: %w", err))
		t.local.Update(func(s *targetState) { s.NoPostCopy = why.Error() })
		return nil
	}
	t.local.Update(func(s *targetState) { s.PostCopy, s.Preempt = true, t.offer.Preempt })
	t.mu.Lock()
	t.dialMemory = func() (net.Conn, error) { return q.DialPostCopy(t.listening) }
	t.mu.Unlock()
	return q.ReceiveForPostCopy(ctx)
}

// ReadyForPostCopy reports whether the source may switch to post-copy.
func (t *Target) ReadyForPostCopy() bool { return t.local.Get().PostCopy }

// serveRecoveries makes q wait for new connections whenever the source asks to recover the post-copy.
func (t *Target) serveRecoveries(q TargetQEMU) {
	for done := 0; ; {
		s, err := t.source.WaitFor(t.listening, func(s sourceState) bool { return s.Resumption > done })
		if err != nil {
			return
		}
		t.closeMemoryTunnels()
		// QEMU rejects this until it has noticed that they are closed.
		if q.RecoverPostCopy(t.listening) == nil {
			done = s.Resumption
			t.local.Update(func(local *targetState) { local.Resumption = done })
		} else if !backoff.Sleep(t.listening, heartbeat) {
			return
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

// PostCopyContext returns a context for calls to a QEMU that may wait for ever for a page. It outlasts the source a
// little, since the source also disconnects when it has sent the last page.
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

// awaitSourceGone returns when the source has given up, or has been disconnected for as long as it would retry.
func (t *Target) awaitSourceGone(ctx context.Context) error {
	for {
		conns, changed := t.controlConns.Subscribe()
		var timeout <-chan time.Time
		if conns == 0 && t.source.Get().Abandoned {
			return errors.New("the source gave up")
		} else if conns == 0 {
			timeout = time.After(recoveryTimeout)
		}
		select {
		case <-changed:
		case <-timeout:
			return fmt.Errorf("%w, and it did not reconnect within %s", context.Cause(t.sourceLost), recoveryTimeout)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// AwaitMemory returns nil when q has all of the guest's memory.
func (t *Target) AwaitMemory(ctx context.Context, q TargetQEMU) error {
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
			return false, fmt.Errorf("QEMU's migration failed: %s", cmp.Or(m.Error, string(m.Status)))
		}
		return m.Status == qemu.MigrationCompleted, err
	})
	if err != nil {
		return fmt.Errorf("part of the guest's memory never arrived: %w", cmp.Or(context.Cause(ctx), err))
	}
	return nil
}
