package vm

import (
	"cmp"
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
)

const (
	// shutdownMargin is the time that a guest gets, beyond the grace period, to unmount its disks.
	shutdownMargin  = 30 * time.Second
	logFlushTimeout = 10 * time.Second
)

// running is the only copy of the VM, with its workload started. It resizes without leaving this state.
type running struct {
	carryover
	inst *instance
	seed scalerSeed
	// snapshot is the latest one that was started.
	snapshot *snapshotJob
}

func (s *running) run(_ context.Context, r *Runner) state {
	inst := s.inst
	s.sleep = runnerapi.Sleep{
		RequestToken: s.sleep.RequestToken, Failure: s.sleep.Failure, SuspendNumber: s.sleep.SuspendNumber,
	}
	r.Observed.Update(func(o *runnerapi.Observed) { o.Phase, o.Sleep = runnerapi.Running, new(s.sleep) })
	r.sessions.Update(func(s *sessions) { s.blocked = false })
	idle := idleDetector{inst: inst, net: s.net}
	defer idle.reset()
	var regrowthDeadline time.Time
	for {
		d, desiredChanged := r.desired.Subscribe()
		workload, workloadChanged := r.Agent.State().Subscribe()
		regrowthDeadline = s.checkRegrowth(r, d, regrowthDeadline)
		size, sizeChanged := s.wantedSize(r, d)
		snapshot, snapshotChanged := inst.snapshot.Subscribe()
		migration := d.newMigration(s.lastMigration)

		switch nextWhileRunning(runningInputs{
			qemuExited: inst.ctx.Err() != nil, workloadDone: workload.Done, stop: d.Stop, migration: migration,
			resizePending: inst.resizer.Pending(size), resizeCanWait: inst.resizer.CanWait(size),
			snapshot: snapshot, newSnapshot: d.newSnapshot(s.lastSnapshot),
		}) {
		case actionCrash:
			return s.crashed(inst)
		case actionFlushLogs:
			return &flushingLogs{s.carryover, inst, workloadResult(workload.LastExit)}
		case actionStop:
			return &stopping{s.carryover, inst}
		case actionSend:
			return &sending{*s, *migration}
		case actionRejectMigration:
			s.lastMigration = migration.ID
			source := r.host.newSource(migrate.SourceConfig{Request: *migration, Report: r.Observed.setMigration})
			source.Abort(cmp.Or(onCancel(*migration)(d), error(errWoke)))
		case actionStartSnapshot:
			s.startSnapshot(r, *d.Snapshot)
		case actionCapture:
			return &snapshotting{*s}
		case actionResize:
			s.resize(r, d, size)
		default:
			r.caches.fit(r.desired.Get().Autoscaling, inst.resizer.Current.OnlineMemory)
			inputs, recheck := idle.observe(d.Sleep, s.sleep.RequestToken)
			inputs.snapshot = snapshot != noSnapshot
			suspend, requestDone, failure := decideSuspend(inputs)
			if failure != nil {
				s.cannotSuspend(r, failure)
			}
			if requestDone {
				s.finishSleepRequest(r, d.Sleep.RequestToken)
			}
			if suspend {
				began, wakeSize := time.Now(), s.shrinkForSuspend(r)
				next := &suspending{*s, d.Sleep, idle, began, wakeSize}
				idle = idleDetector{} // The next state resets it.
				return next
			}
			select {
			case <-desiredChanged:
			case <-sizeChanged:
			case <-snapshotChanged:
			case <-workloadChanged:
			case <-alarm(recheck):
			case <-alarm(regrowthDeadline):
			case <-inst.ctx.Done():
			}
		}
	}
}

// stopping shuts the guest down in order.
type stopping struct {
	carryover
	inst *instance
}

func (s *stopping) run(_ context.Context, r *Runner) state {
	r.Observed.Update(func(o *runnerapi.Observed) { o.Phase = runnerapi.Stopping })
	grace := r.desired.Get().Grace
	ctx, cancel := context.WithTimeout(s.inst.ctx, grace.Duration()+shutdownMargin)
	defer cancel()
	defer time.AfterFunc(grace.Duration(), r.limits.liftDiskLimits).Stop()
	defer s.growDuringShutdown(ctx, r)()
	var workload guestapi.State
	_, err := r.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpShutdown, Wait: grace})
	if err == nil {
		workload, err = r.Agent.State().WaitFor(ctx, func(s guestapi.State) bool { return s.Done })
	}
	switch {
	case err == nil:
		return &flushingLogs{s.carryover, s.inst, stopResult(workload.LastExit)}
	case s.inst.ctx.Err() != nil:
		return s.crashed(s.inst)
	default:
		return s.end(s.inst, runnerapi.Result{
			Reason: runnerapi.ReasonStopped, Message: "the guest did not shut down in time, so it was powered off",
		})
	}
}

// flushingLogs fetches the last output of a workload that has ended.
type flushingLogs struct {
	carryover
	inst   *instance
	result runnerapi.Result
}

func (s *flushingLogs) run(_ context.Context, r *Runner) state {
	ctx, cancel := context.WithTimeout(s.inst.ctx, logFlushTimeout)
	defer cancel()
	if err := r.Agent.Logs().Drain(ctx, r.Agent.State().Get().LogEnd); err != nil {
		r.log.Warn("cannot fetch the end of the workload's output", zap.Error(err))
	}
	return s.end(s.inst, s.inst.blameFullDisks(s.result))
}
