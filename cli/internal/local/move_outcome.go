package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/proto/wire"
)

// checkNotMoving fails for a VM to which a change could be lost, because another host has it or is about to.
func checkNotMoving(dir store.VMDir) error {
	if record, err := dir.Load(); err == nil && record.Move != nil {
		return fmt.Errorf("VM %q cannot be changed until its migration between hosts has ended", dir.Name())
	}
	return nil
}

// ErrMoved is wrapped by the error of starting a VM that another host has taken.
var ErrMoved = errors.New("has moved")

// settleMove takes any move out of the record of a stopped VM, or else removes the VM and fails.
func settleMove(ctx context.Context, dir store.VMDir, move *store.Move) error {
	if move == nil {
		return nil
	}
	if move.Incoming() {
		taken, err := settleIncoming(dir, move)
		if err == nil && !taken {
			err = fmt.Errorf("VM %q never arrived here, and is still on the host that it was to come from", dir.Name())
		}
		return err
	}
	target, taken, err := askOutcome(ctx, dir.Name(), move)
	if err != nil {
		return fmt.Errorf("VM %q may have moved, and cannot start until that is known: %w; if that host is "+
			"gone for good, run bellows start %[1]s --assume-not-moved", dir.Name(), err)
	}
	defer target.close()
	if taken {
		err = dir.RemoveMoved(move)
	} else {
		err = dir.Edit(forgetMove)
	}
	if err != nil {
		return err
	}
	_ = wire.Write(target, receiveRequest{}) // Without it, the receipt merely stays.
	if taken {
		return fmt.Errorf("VM %q %w to %s with its volumes, and is removed here", dir.Name(), ErrMoved, move.To)
	}
	return nil
}

func forgetMove(r *store.Record) error {
	r.Move = nil
	return nil
}

// AssumeNotMoved lets a stopped VM start although the target of its move cannot be asked.
func (h Host) AssumeNotMoved(ctx context.Context, name string) error {
	return h.EditStopped(ctx, name, func(r *store.Record) error {
		if r.Move == nil || r.Move.Incoming() {
			return fmt.Errorf("VM %q has no unconfirmed move to another host", name)
		}
		return forgetMove(r)
	})
}

func askOutcome(ctx context.Context, name string, move *store.Move) (target *remote, taken bool, err error) {
	to, err := ParseDestination(move.To)
	if err == nil {
		target, err = dial(ctx, to)
	}
	if err != nil {
		return nil, false, err
	}
	reply, err := target.call(ctx,
		receiveRequest{Versions: supervisor.MoveVersions, Home: to.home(), ID: move.ID, Name: name})
	return target, reply.Taken, err
}

// tellOutcome waits for any supervisor that has not yet decided.
func (h Host) tellOutcome(
	ctx context.Context, r receiveRequest, receipt store.Receipt, in io.Reader, out io.Writer,
) error {
	for {
		settled, err := h.trySettle(r.Name, func(m *store.Move) bool { return m.ID == r.ID })
		if err == nil && !settled {
			err = store.SleepBeforePoll(ctx)
		}
		if err != nil {
			return err
		} else if settled {
			break
		}
	}
	taken, err := receipt.Taken()
	if err == nil {
		err = wire.Write(out, receiveReply{Taken: taken})
	}
	if err != nil {
		return err
	}
	if _, err := wire.Read[receiveRequest](in); err == nil {
		_ = receipt.Remove()
	}
	return nil
}

// trySettle reports whether the VM of that name no longer has an incoming move that matches.
func (h Host) trySettle(name string, matches func(*store.Move) bool) (settled bool, err error) {
	dir, missing := store.FindVM(h.Home, name)
	if missing != nil {
		return true, nil //nolint:nilerr // The receipt has the outcome.
	}
	lock, locked := dir.Lock()
	if locked == nil {
		defer lock.Close()
	}
	switch record, err := dir.Load(); {
	case errors.Is(err, os.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !record.Move.Incoming() || !matches(record.Move):
		return true, nil
	case locked != nil:
		return false, nil
	default:
		_, err = settleIncoming(dir, record.Move)
		return true, err
	}
}

// settleIncoming finishes or undoes a move whose target has no supervisor. The caller holds the VM's lock.
func settleIncoming(dir store.VMDir, move *store.Move) (taken bool, err error) {
	if !dir.HasRootDisk() {
		return false, dir.RemoveMoved(move)
	}
	if err := dir.MarkTaken(move); err != nil {
		return true, err
	}
	return true, dir.Edit(forgetMove)
}
