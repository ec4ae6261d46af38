package vm

import (
	"context"
	"errors"
	"time"

	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

const (
	// stallRetry is the time between attempts at a write that found no room.
	stallRetry = 250 * time.Millisecond
	// stalledDisk stands for a disk's name in a problem. QEMU's state does not say which it is.
	stalledDisk = "storage"
)

var errStalled = errors.New("the storage is full, so the guest is paused until there is room")

// outlastFullStorage resumes, from now on, a guest that QEMU has paused at a write that found
// no room. Only the one copy of a VM may call it.
func (r *Runner) outlastFullStorage(ctx context.Context) {
	if r.upkeep.outlasting == ctx {
		return
	}
	r.upkeep.outlasting = ctx
	r.noteDisk(ctx, stalledDisk, nil)
	go func(p *qemu.Process) {
		for ctx.Err() == nil {
			// Any event has this look again.
			err := p.Await(ctx, time.Hour, func() (bool, error) {
				state, err := p.RunState(ctx)
				return state == qemu.StateIOError, err
			})
			if err == nil {
				r.noteDisk(ctx, stalledDisk, errStalled)
			}
			for pause(ctx, stallRetry) && !r.retryWrite(ctx, p) {
				continue
			}
			r.noteDisk(ctx, stalledDisk, nil)
		}
	}(r.qemu)
}

// retryWrite reports whether the last attempt has got through. It waits out a migration or a
// save, which the guest must not be resumed in.
func (r *Runner) retryWrite(ctx context.Context, p *qemu.Process) bool {
	r.upkeep.growing.Lock()
	defer r.upkeep.growing.Unlock()
	state, err := p.RunState(ctx)
	if state == qemu.StateIOError {
		_ = p.Continue(ctx) // The next look tells.
		return false
	}
	if err == nil {
		r.correctClock(ctx)
	}
	return err == nil
}

// pause reports whether the time has passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
