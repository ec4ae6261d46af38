package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// postCopyRule returns what says, after so many passes over memory, that it is time for post-copy.
func (s *Source) postCopyRule(ctx context.Context) (func(passes int) bool, error) {
	h := s.Offer.Hardware
	switch {
	case !s.target.Get().PostCopy:
		return func(int) bool { return false }, nil
	case !h.TracksWritesOnce():
		return pausesExhausted, nil
	}
	// The only pass ends in the pause, so the choice cannot wait to see how it goes.
	rate, err := s.QEMU.DirtyRate(ctx)
	needed := outrunsOnePass(rate, h.BootMemory+h.Plugged, s.Request.Bandwidth)
	return func(int) bool { return needed }, err
}

// beginPostCopy returns nil when the target has all but memory, and is paused. Whatever it
// returns, the guest can never run here again: QEMU has no way back from post-copy.
func (s *Source) beginPostCopy(ctx context.Context) error {
	s.status.PostCopy = true
	err := s.watchPostCopy(ctx, func(ctx context.Context, _ func()) error {
		if err := s.QEMU.ContinueMigration(ctx); err != nil {
			return err
		}
		_, err := s.target.Await(ctx, func(t targetState) bool { return t.Received })
		return err
	})
	if err != nil {
		s.own.Set(sourceState{Failure: err.Error()})
		s.hangUp()
		s.step(runnerapi.StepFailed)
	}
	return err
}

// finishPostCopy follows the commit, and returns nil when all memory has gone.
func (s *Source) finishPostCopy(ctx context.Context) error {
	defer s.hangUp()
	defer s.closeTunnels()
	err := s.watchPostCopy(ctx, func(ctx context.Context, advanced func()) error {
		s.step(runnerapi.StepPostCopy)
		if _, err := s.target.Await(ctx, func(t targetState) bool { return t.Running }); err != nil {
			return err
		}
		s.status.Downtime = units.ToMillis(time.Since(s.paused))
		return s.QEMU.Await(ctx, progressInterval, func() (bool, error) {
			before := s.status.RAM.Transferred
			m, err := s.progress(ctx)
			if s.status.RAM.Transferred != before {
				advanced()
			}
			s.step(runnerapi.StepPostCopy)
			return m.Status == qemu.MigrationCompleted, err
		})
	})
	if err == nil {
		s.status.Step = runnerapi.StepCompleted
	}
	return err
}

// watchPostCopy runs work, which has no deadline, until it stops advancing or the target is lost.
func (s *Source) watchPostCopy(ctx context.Context, work func(ctx context.Context, advanced func()) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	stalled := time.AfterFunc(silence, func() { fail(fmt.Errorf("nothing moved for %s", silence)) })
	defer stalled.Stop()
	defer context.AfterFunc(s.talking, func() { fail(errors.New("lost the target")) })()
	err := work(ctx, func() { stalled.Reset(silence) })
	if err == nil {
		return nil
	}
	s.closeTunnels()
	why := cmp.Or(s.target.Get().Failure, cmp.Or(context.Cause(ctx), err).Error())
	s.status.Step = runnerapi.StepFailed
	s.status.Failure = &runnerapi.Problem{Reason: runnerapi.ReasonPostCopyFailed, Message: "the guest was lost during post-copy: " + why}
	return s.status.Failure
}
