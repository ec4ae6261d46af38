package vm

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
	"github.com/bellows-vm/bellows/runner/internal/network"
)

// handOverTime is how long a source that has committed keeps still, so that the target has
// the host to itself while the guest is paused.
const handOverTime = 500 * time.Millisecond

func (r *Runner) sending(request runnerapi.Outgoing) state {
	return func(parent context.Context) state {
		ctx, cancel := r.whileRunning(parent, cancelled(request))
		defer cancel()
		r.upkeep.growing.Lock()
		o := r.Observed.Get()
		source := &migrate.Source{
			QEMU: r.qemu, Request: request, BaseDigest: r.disk.BaseDigest(), Report: r.reportMigration,
			Offer: migrate.Offer{
				Runtime: *o.Runtime, Resources: o.Resources, Workload: o.Workload, Unready: o.Unready,
				SleepRequest: o.Sleep.Request, LogOffset: r.Agent.Logs.Offset(),
			},
		}
		source.Offer.Meter, source.Offer.Use = new(r.meter.Hold()), new(r.gauge.Get().Saved)
		// QEMU resizes no machine that is being migrated.
		scaler := r.scaler.Get()
		if scaler != nil {
			source.Offer.Scaling = new(scaler.Hold())
		}
		macs := r.qemu.Hardware.MACs
		inFlight := network.Record(macs[len(macs)-1])
		defer inFlight.Close()
		outcome, err := source.Send(ctx, parent, func() migrate.Handover {
			return r.handover(inFlight.Since(source.PausedSince()))
		})
		switch outcome {
		case migrate.Lost:
			r.qemu.Kill()
			return r.ended(runnerapi.Result{Reason: runnerapi.ReasonMigrationFailed, Message: err.Error()})
		case migrate.Committed:
			if err != nil {
				r.log.Warn("post-copy failed", zap.String("migration", request.ID), zap.Error(err))
				r.qemu.Kill()
			}
			return r.moved(source)
		case migrate.Stayed:
		}

		r.log.Warn("a migration failed, and the VM stays here", zap.String("migration", request.ID), zap.Error(err))
		rollingBack, cancel := r.unlessStoppedFor(parent, shutdownMargin)
		defer cancel()
		if err := source.RollBack(rollingBack, err); errors.Is(err, qmp.ErrClosed) {
			r.qemu.Kill()
			return r.crashed
		} else if err != nil {
			return r.ended(runnerapi.Result{
				Reason: runnerapi.ReasonQEMUFailed, Message: "after a failed migration: " + err.Error(),
			})
		}
		r.upkeep.growing.Unlock()
		r.meter.Release()
		if scaler != nil {
			scaler.Release()
		}
		r.correctClock(parent)
		return r.running
	}
}

// handover is for the commit. The frames are those that the guest has missed.
func (r *Runner) handover(frames [][]byte) migrate.Handover {
	return migrate.Handover{
		LogOffset: r.Agent.Logs.HandOver(), MeterClock: r.meter.Clock(), Frames: frames, Requests: r.net.MovingRequests(),
	}
}

// cancelled interrupts a migration that the driver no longer wants.
func cancelled(request runnerapi.Outgoing) func(desire) error {
	return func(d desire) error {
		if d.Outgoing == nil || d.Outgoing.ID != request.ID || d.Outgoing.Cancel {
			return &runnerapi.Problem{Reason: runnerapi.ReasonCancelled, Message: "the migration was cancelled"}
		}
		return nil
	}
}

// correctClock follows a pause that the guest's session has outlasted.
func (r *Runner) correctClock(parent context.Context) {
	ctx, cancel := context.WithTimeout(parent, 5*time.Second)
	defer cancel()
	if err := r.Agent.SetClock(ctx); err != nil {
		r.log.Warn("the guest's clock may be behind", zap.Error(err))
	}
}

// unlessStoppedFor returns a context that ends some time after the VM is told to stop.
func (r *Runner) unlessStoppedFor(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent))
	go func() {
		if _, err := r.desired.WaitFor(ctx, func(d desire) bool { return d.Stop }); err == nil {
			time.AfterFunc(d, func() { cancel(errors.New("QEMU hangs")) })
		}
	}()
	return ctx, func() { cancel(nil) }
}

// moved is the last state of a VM that runs elsewhere. The runner stays until it is
// stopped, so that the driver can always learn of the commit.
func (r *Runner) moved(source *migrate.Source) state {
	return func(parent context.Context) state {
		report := func() {
			r.conclude(func(o *runnerapi.Observed) { o.Phase, o.Migration = runnerapi.Moved, new(source.Status()) })
		}
		failpoint.At("source-committed")
		ctx, cancel := r.until(context.WithoutCancel(parent), onStop)
		defer cancel()
		briefly, cancel := context.WithTimeout(ctx, handOverTime)
		defer cancel()
		heard := source.AwaitTarget(briefly)
		report()
		r.log.Info("the VM has moved", zap.String("migration", source.Request.ID))
		r.release()
		r.discardFiles()
		if !heard && source.AwaitTarget(ctx) {
			report()
		}
		<-ctx.Done()
		return nil
	}
}
