package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// headStart lets a guest that has just arrived serve the clients who have waited for it,
// before its agent takes CPU for a new session.
const headStart = 250 * time.Millisecond

var errCommitRelayed = errors.New("the driver says that the source has committed")

func (r *Runner) receiving(parent context.Context) state {
	r.setPhase(runnerapi.Receiving)
	in := *r.desired.Get().Incoming
	status := runnerapi.Migration{ID: in.ID, Port: r.machine.Network.FreePort(runnerapi.MigrationPort)}
	step := func(s runnerapi.MigrationStep) {
		status.Step, status.PostCopy = s, status.PostCopy || s == runnerapi.StepPostCopy
		r.reportMigration(status)
	}
	target, err := migrate.Listen(in, status.Port)
	if err == nil {
		err = r.receive(parent, target, step)
		if errors.Is(err, qmp.ErrClosed) || errors.Is(err, errQEMUEnded) {
			err = cmp.Or(r.qemu.Failure(), err)
		}
		if err == nil {
			err = r.arrive(parent, target)
		}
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
	return r.running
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

// receive returns nil when the guest runs here.
func (r *Runner) receive(parent context.Context, target *migrate.Target, step func(runnerapi.MigrationStep)) error {
	ctx, cancel := r.until(parent, onStop)
	defer cancel()
	net, err := network.Setup(ctx, r.machine.Network)
	if err != nil {
		return err
	}
	defer net.Close()
	step(runnerapi.StepListening)
	offer, err := target.AwaitOffer(ctx)
	if err != nil {
		return err
	}
	offeredAt := time.Now()
	r.Observed.Update(func(o *runnerapi.Observed) { o.Unready = offer.Unready })
	if err := r.startFor(ctx, offer, net); err != nil {
		return err
	}
	step(runnerapi.StepCopyingDisk)
	if err := target.Receive(ctx, r.qemu, r.opts.Dir, r.disk.BaseDigest(), r.openUserfaultfd); err != nil {
		return err
	}
	step(runnerapi.StepReceived)

	deciding, cancel := r.until(ctx, func(d desire) error {
		if d.Incoming != nil && d.Incoming.Committed {
			return errCommitRelayed
		}
		return nil
	})
	defer cancel()
	handover, err := target.AwaitCommit(deciding)
	if err != nil && !errors.Is(err, errCommitRelayed) {
		return err
	}
	if target.MemoryMissing() {
		step(runnerapi.StepPostCopy)
	}
	failpoint.At("target-committed")
	r.started, r.arrivedWith = true, offer.Scaling
	r.Agent.Logs.StartAt(max(handover.LogOffset, offer.LogOffset))
	r.Agent.State.Set(offer.Workload)
	r.Observed.Update(func(o *runnerapi.Observed) { o.Workload = offer.Workload })
	r.takeOverUsage(offer, offeredAt, handover)
	// The name says which copy of the disk is the VM's, so it changes before the guest writes.
	if err := r.disk.Claim(); err != nil {
		return err
	}
	go network.Replay(handover.Frames)
	starting, cancel := target.WhileMemoryCanCome(parent)
	defer cancel()
	return cmp.Or(r.qemu.Continue(starting), r.qemu.Announce(starting))
}

// startFor starts a paused QEMU with the hardware that the source has.
func (r *Runner) startFor(ctx context.Context, offer migrate.Offer, net *network.Network) error {
	h := offer.Hardware
	if !slices.Equal(h.MACs, net.MACs()) || h.BootMemory != r.machine.Min.Memory {
		return errors.New("the source offers a different machine from the one that this runner was told to expect")
	}
	if why := qemu.ProbeHost().NoKVM; h.Accelerator == qemu.KVM && why != "" {
		return fmt.Errorf("the VM needs KVM, and this host cannot use it: %s", why)
	}
	files, err := r.disk.OpenIncoming(ctx, h.DiskSize)
	if err != nil {
		return err
	}
	defer files.Close()
	drives, err := r.drives().OpenIncoming(h.Drives)
	if err != nil {
		return err
	}
	defer drives.Close()
	return r.startQEMU(ctx, qemu.Config{Hardware: h, Base: files.Base, Overlay: files.Overlay, Drives: drives.Files, Taps: net.Taps}, offer.Runtime, offer.Resources)
}
