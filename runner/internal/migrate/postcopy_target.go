package migrate

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// preparePostCopy notes, for the source, whether q can do post-copy. The migration goes on either way.
func (t *Target) preparePostCopy(ctx context.Context, q *qemu.Process, openUserfaultfd func() error) {
	// QEMU may manage without the device, where the host lets anyone make the system call.
	noDevice := openUserfaultfd()
	err := q.SetCapabilities(ctx, qemu.Capabilities{PostCopy: true, LateActivation: true})
	t.own.Update(func(s *targetState) {
		if s.PostCopy = err == nil; err != nil {
			s.NoPostCopy = cmp.Or(noDevice, err).Error()
		}
	})
}

// ReadyForPostCopy reports whether the source may send the guest ahead of its memory.
func (t *Target) ReadyForPostCopy() bool { return t.own.Get().PostCopy }

// WhileMemoryCanCome returns a context for calls to a QEMU that may wait for ever for a page.
// It outlasts the source a little, as that hangs up when it has sent the last.
func (t *Target) WhileMemoryCanCome(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	if t.memoryMissing {
		go func() {
			select {
			case <-ctx.Done():
			case <-t.sourceLost.Done():
				time.AfterFunc(silence, func() { cancel(context.Cause(t.sourceLost)) })
			}
		}()
	}
	return ctx, func() { cancel(nil) }
}

// AwaitMemory returns nil when q has all of the guest's memory.
func (t *Target) AwaitMemory(ctx context.Context, q Receiver) error {
	if !t.memoryMissing {
		return nil
	}
	err := q.Await(ctx, progressInterval, func() (bool, error) {
		m, err := q.Migration(ctx)
		if err != nil || m.Status == qemu.MigrationCompleted {
			return true, err
		}
		if m.Status.Broken() {
			return false, fmt.Errorf("the connection to the source broke (%s)", cmp.Or(m.Error, string(m.Status)))
		}
		return false, nil
	})
	if err != nil {
		return fmt.Errorf("part of the guest's memory never came: %w", cmp.Or(context.Cause(ctx), err))
	}
	return nil
}
