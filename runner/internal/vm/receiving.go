package vm

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// headStart lets a guest that has just arrived serve the clients who have waited for it,
// before its agent takes CPU for a new session.
const headStart = 250 * time.Millisecond

func (r *Runner) receiving(parent context.Context) state {
	r.setPhase(runnerapi.Receiving)
	in := *r.desired.Get().Incoming
	status := runnerapi.Migration{ID: in.ID, Port: r.machine.Network.FreePort(runnerapi.MigrationPort)}
	step := func(s runnerapi.MigrationStep) {
		status.Step, status.PostCopy = s, status.PostCopy || s == runnerapi.StepPostCopy
		r.reportMigration(status)
	}
	var next state
	target, err := migrate.Listen(in, status.Port)
	if err == nil {
		next, err = r.receive(parent, target, step)
		if err != nil && r.qemu != nil && target.ReadyForPostCopy() {
			// A QEMU that waits for a page cannot be asked to quit.
			r.qemu.Kill()
		}
		target.Finish(err)
	}
	if err != nil {
		step(runnerapi.StepFailed)
		return r.ended(runnerapi.Result{Reason: runnerapi.ReasonMigrationFailed, Message: err.Error()})
	}
	r.log.Info("the VM has arrived", zap.String("migration", in.ID))
	if err := r.disk.Sync(); err != nil {
		r.log.Warn("the root disk's name may not survive a loss of power", zap.Error(err))
	}
	step(runnerapi.StepCompleted)
	return next
}

// receive returns the next state once the VM is here.
func (r *Runner) receive(
	parent context.Context, target *migrate.Target, step func(runnerapi.MigrationStep),
) (state, error) {
	ctx, cancel := r.until(parent, onStop)
	defer cancel()
	go func() {
		if _, err := r.desired.WaitFor(ctx, func(d desire) bool {
			return d.Incoming != nil && d.Incoming.Committed
		}); err == nil {
			target.Relay()
		}
	}()
	if err := r.setUpNetwork(ctx); err != nil {
		return nil, err
	}
	step(runnerapi.StepListening)
	offer, err := target.AwaitOffer(ctx)
	if err != nil {
		return nil, err
	}
	if offer.Asleep != nil {
		s, frames, err := r.receiveAsleep(ctx, target, offer, step)
		if err != nil {
			return nil, err
		}
		target.Runs()
		return r.takeOverAsleep(s, frames), nil
	}
	err = r.receiveAwake(parent, target, offer, step)
	if err != nil {
		return nil, err
	}
	return r.running, r.arrive(parent, target)
}

// arrive takes charge of a guest that runs here, and returns nil when all its memory is here too.
func (r *Runner) arrive(ctx context.Context, target *migrate.Target) error {
	target.Runs()
	r.connectAgent(headStart)
	ctx, cancel := target.WhileMemoryCanCome(ctx)
	defer cancel()
	r.resizer.Adopt(ctx)
	return target.AwaitMemory(ctx, r.qemu)
}

func (r *Runner) openUserfaultfd() error {
	if !r.opts.ShareUserfaultfd {
		return nil
	}
	return qemu.ShareUserfaultfd()
}

// receiveAwake returns nil when the guest runs here.
func (r *Runner) receiveAwake(
	parent context.Context, target *migrate.Target, offer migrate.Offer, step func(runnerapi.MigrationStep),
) error {
	ctx, cancel := r.until(parent, onStop)
	defer cancel()
	offeredAt := time.Now()
	r.Observed.Update(func(o *runnerapi.Observed) { o.Unready = offer.Unready })
	disks, err := r.openIncoming(ctx, offer.Hardware)
	if err != nil {
		return err
	}
	err = r.startFor(ctx, offer, disks)
	disks.Close()
	if err != nil {
		return err
	}
	step(runnerapi.StepCopyingDisk)
	if err := target.Prepare(ctx, r.qemu, r.opts.Dir, r.openUserfaultfd); err != nil {
		return err
	}
	claim := func(handover migrate.Handover) error {
		r.arrivedWith = offer.Scaling
		r.oweOnArrival(offer.Resources)
		r.takeOverUsage(offer, offeredAt, handover)
		r.takeOverRequests(handover)
		r.takeOver(offer, max(handover.LogOffset, offer.LogOffset))
		// The name says which copy of the disk is the VM's, so it changes before the guest writes.
		if err := r.disk.Claim(); err != nil {
			return err
		}
		go network.Replay(handover.Frames)
		return nil
	}
	return target.Take(ctx, parent, r.qemu, migrate.Arrival{BaseDigest: r.disk.BaseDigest(), Step: step, Claim: claim})
}

func (r *Runner) takeOverRequests(handover migrate.Handover) {
	err := r.net.TakeOverRequests(handover.Requests)
	if err != nil {
		r.log.Warn("requests from before the migration will not keep the VM awake", zap.Error(err))
	}
}

// takeOver goes on with a workload that another runner has started.
func (r *Runner) takeOver(vm migrate.Offer, logOffset int64) {
	r.started = true
	r.Agent.Logs.StartAt(logOffset)
	r.Agent.State.Set(vm.Workload)
	r.Observed.Update(func(o *runnerapi.Observed) {
		o.Workload, o.Sleep = vm.Workload, &runnerapi.Sleep{Request: vm.SleepRequest}
	})
}
