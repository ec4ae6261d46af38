package vm

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
)

const (
	// shutdownMargin is what a guest gets, beyond the grace period, to unmount its disks.
	shutdownMargin  = 30 * time.Second
	logDrainTimeout = 10 * time.Second
)

func (r *Runner) running(ctx context.Context) state {
	r.Observed.Update(func(o *runnerapi.Observed) {
		o.Phase, o.Sleep = runnerapi.Running, &runnerapi.Sleep{
			Request: o.Sleep.Request, Failure: o.Sleep.Failure, Number: o.Sleep.Number,
		}
	})
	r.visits.Update(func(v *visits) { v.barred = false })
	r.keepDisks(ctx)
	running, leave := context.WithCancel(ctx)
	defer leave()
	go r.settleOwed(running)
	w := &idleWatch{Runner: r}
	defer func() { w.activity.Close() }()
	for {
		d, desireChanged := r.desired.Subscribe()
		workload, workloadChanged := r.Agent.State.Subscribe()
		var order runnerapi.Size
		var orderChanged <-chan struct{}
		scaler := r.switchScaler(ctx, d)
		if scaler != nil {
			order, orderChanged = scaler.Order.Subscribe()
		}
		switch {
		case ctx.Err() != nil:
			return r.crashed
		case workload.Done:
			return r.finishing(workloadResult(workload.LastExit))
		case d.Stop:
			return r.stopping
		case r.asked(d) && d.Outgoing.OnlyIfSuspended:
			(&migrate.Source{Request: *d.Outgoing, Report: r.reportMigration}).GiveUp(errAwake)
		case r.asked(d) && d.Outgoing.Cancel:
			return r.sending(*d.Outgoing)
		case scaler != nil && r.asked(d) && r.resizer.CanWait(order):
			return r.sending(*d.Outgoing)
		case scaler != nil && r.resizer.Astray(order):
			r.steer(ctx, scaler, order)
		case scaler == nil && r.resizer.Pending(d.Size, d.Revision):
			r.resize(ctx, d)
		case r.asked(d):
			return r.sending(*d.Outgoing)
		default:
			r.fitCaches(r.resizer.Now.OnlineMemory)
			sleep, lookAgain := w.due(d.Sleep)
			if sleep {
				leave()
				return r.doze(ctx, w, d.Sleep)
			}
			select {
			case <-lookAgain:
			case <-desireChanged:
			case <-orderChanged:
			case <-workloadChanged:
			case <-ctx.Done():
			}
		}
	}
}

// asked reports whether a migration is asked for that has not been attempted.
func (r *Runner) asked(d desire) bool {
	return d.Outgoing != nil && r.Observed.Get().MigrationOf(d.Outgoing.ID).Step == ""
}

// whileRunning is until, and also ends when the VM is stopped or its workload has ended.
func (r *Runner) whileRunning(
	parent context.Context, interrupt func(desire) error,
) (context.Context, context.CancelFunc) {
	alive, cancelAlive := context.WithCancelCause(parent)
	go func() {
		if _, err := r.Agent.State.WaitFor(alive, func(s guestapi.State) bool { return s.Done }); err == nil {
			cancelAlive(&runnerapi.Problem{Reason: "WorkloadEnded", Message: "the workload has ended"})
		}
	}()
	ctx, cancel := r.until(alive, func(d desire) error { return cmp.Or(onStop(d), interrupt(d)) })
	return ctx, func() {
		cancel()
		cancelAlive(nil)
	}
}

func (r *Runner) resize(parent context.Context, d desire) {
	ctx, cancel := r.whileRunning(parent, func(newer desire) error {
		if newer.Size != d.Size || newer.Autoscaling != nil || r.asked(newer) && newer.Outgoing.Cancel {
			return errors.New("something else must be done first")
		}
		return nil
	})
	defer cancel()
	began, before := time.Now(), r.resizer.Now
	r.resizer.To(ctx, d.Size, d.Revision)
	if now := r.resizer.Now; ctx.Err() == nil &&
		(now.Failure != nil || now.CPU != before.CPU || now.OnlineMemory != before.OnlineMemory) {
		r.noteResize(began, now.Failure)
	}
}

func (r *Runner) noteResize(began time.Time, failure *runnerapi.Problem) {
	r.Events.Resized(time.Since(began), failure)
	if now := r.resizer.Now; failure == nil {
		r.log.Info("resized", zap.Stringer("cpus", now.CPU), zap.Stringer("memory", now.OnlineMemory),
			zap.Duration("took", time.Since(began)))
	} else {
		r.log.Warn("a resize fell short", zap.Error(failure))
	}
}

func (r *Runner) stopping(parent context.Context) state {
	r.setPhase(runnerapi.Stopping)
	grace := r.desired.Get().Grace
	ctx, cancel := context.WithTimeout(parent, grace.Duration()+shutdownMargin)
	defer cancel()
	defer time.AfterFunc(grace.Duration(), r.freeDisks).Stop()
	defer r.growWhileStopping(ctx)()
	var workload guestapi.State
	_, err := r.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpShutdown, Wait: grace})
	if err == nil {
		workload, err = r.Agent.State.WaitFor(ctx, func(s guestapi.State) bool { return s.Done })
	}
	switch {
	case err == nil:
		return r.finishing(stopResult(workload.LastExit))
	case parent.Err() != nil:
		return r.crashed
	default:
		return r.ended(runnerapi.Result{
			Reason: runnerapi.ReasonStopped, Message: "the guest did not shut down in time, so it was powered off",
		})
	}
}

// finishing fetches the last output of a guest that is done.
func (r *Runner) finishing(result runnerapi.Result) state {
	return func(ctx context.Context) state {
		ctx, cancel := context.WithTimeout(ctx, logDrainTimeout)
		defer cancel()
		if err := r.Agent.Logs.Drain(ctx, r.Agent.State.Get().LogEnd); err != nil {
			r.log.Warn("the end of the workload's output is lost", zap.Error(err))
		}
		return r.ended(result)
	}
}

// crashed follows a QEMU that ended unasked.
func (r *Runner) crashed(context.Context) state {
	failure := r.qemu.Failure()
	return r.ended(crashResult(failure, r.qemu.Console.String()))
}
