package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
	"github.com/bellows-vm/bellows/runner/internal/saved"
)

// errAwake ends a migration that counted on the VM being asleep.
var errAwake = &runnerapi.Problem{Reason: runnerapi.ReasonCancelled, Message: "the VM woke"}

// sendAsleep returns nil if the VM stays here. A client does not wait for the copy: a VM that
// can wake gives the migration up.
func (r *Runner) sendAsleep(parent context.Context, s *slumber, request runnerapi.Outgoing) state {
	ctx, cancel := r.whileRunning(parent, cancelled(request))
	defer cancel()
	ctx, wake := context.WithCancelCause(ctx)
	source := &migrate.Source{Request: request, BaseDigest: r.disk.BaseDigest(), Report: r.reportMigration, Offer: s.vm}
	source.Offer.Meter, source.Offer.Use = new(r.meter.Hold()), new(r.gauge.Get().Saved)
	transferred := make(chan error)
	go func() { transferred <- r.transferAsleep(ctx, s, source) }()
	defer wake(nil)
	for {
		d, desireChanged := r.desired.Subscribe()
		bell, rang := s.doorman.Bell.Subscribe()
		v, visited := r.visits.Subscribe()
		r.heed(s, d, bell, v)
		impatient := s.outOfPatience(d)
		if r.mayWake(s, d) && s.patience == 0 {
			wake(errAwake)
		}
		select {
		case <-desireChanged:
		case <-rang:
		case <-visited:
		case <-impatient:
		case err := <-transferred:
			if err != nil {
				r.log.Warn("a migration failed, and the VM stays here", zap.String("migration", request.ID), zap.Error(err))
				source.GiveUp(err)
				r.meter.Release()
				if saved.IsDamage(err) {
					s.waking = cmp.Or(s.waking, "its saved state is damaged")
				}
				return nil
			}
			// The record goes first, so that no later runner finds a second copy.
			if err := r.store().Spend(); err != nil {
				r.log.Warn("the saved state is left behind", zap.Error(err))
			}
			s.doorman.Close()
			handover := r.handover(s.doorman.Kept())
			handover.Waking = s.waking
			source.Commit(handover)
			return r.moved(source)
		}
	}
}

func (r *Runner) transferAsleep(ctx context.Context, s *slumber, source *migrate.Source) error {
	disks, err := r.openDisks(source.Offer.Hardware)
	if err != nil {
		return err
	}
	defer disks.Close()
	// The target takes the disks as it finds them, so only here can a change be noticed.
	err = cmp.Or(s.checkDisks(disks), r.checkMemory(s))
	if saved.IsDamage(err) {
		return fmt.Errorf("the saved state is damaged, so the VM boots from its disks and can be moved then: %w", err)
	} else if err != nil {
		return err
	}
	memory, err := r.openMemory(s)
	if err != nil {
		return err
	}
	defer memory.Close()
	return cmp.Or(source.TransferAsleep(ctx, memory, disks.copied()), s.checkDisks(disks))
}

// receiveAsleep returns the VM once it sleeps here, and the frames that have come for it.
func (r *Runner) receiveAsleep(
	ctx context.Context, target *migrate.Target, offer migrate.Offer, step func(runnerapi.MigrationStep),
) (*slumber, [][]byte, error) {
	offeredAt := time.Now()
	err := qemu.Try(ctx, r.opts.QEMU, offer.Hardware)
	if err != nil {
		return nil, nil, fmt.Errorf("the VM could not wake on this host: %w", err)
	}
	disks, err := r.openIncoming(ctx, offer.Hardware)
	if err != nil {
		return nil, nil, err
	}
	defer disks.Close()
	key, err := r.newKey()
	if err != nil {
		return nil, nil, err
	}
	step(runnerapi.StepCopyingDisk)
	keepMemory := func(memory io.Reader) error {
		sum, err := r.store().WriteMemory(memory, key)
		if err == nil && sum != offer.Asleep.Memory {
			return errors.New("its memory does not match its checksum")
		}
		return err
	}
	err = target.ReceiveAsleep(ctx, keepMemory, disks.copied(), r.disk.BaseDigest())
	if err != nil {
		return nil, nil, err
	}
	step(runnerapi.StepReceived)
	handover, err := target.AwaitCommit(ctx)
	if err != nil {
		return nil, nil, err
	}
	failpoint.At("target-committed")
	r.takeOverUsage(offer, offeredAt, handover)
	r.takeOverRequests(handover)
	s := &slumber{vm: offer, key: key, waking: handover.Waking}
	s.disks, err = saved.Stamps(disks.writable())
	// The disk's name says which runner's directory has the VM, so it changes last.
	if err := cmp.Or(err, r.seal(s)); err != nil {
		r.log.Warn("the VM's sleep may not outlast its runner", zap.Error(err))
	}
	return s, handover.Frames, r.disk.Claim()
}
