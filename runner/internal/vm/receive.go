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
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
	"github.com/bellows-vm/bellows/runner/internal/snapshot"
)

// agentDelay lets a migrated guest serve its waiting clients before its agent spends CPU on a new session.
const agentDelay = 250 * time.Millisecond

// receiving is the target of a migration.
type receiving struct {
	carryover
	request runnerapi.Incoming
	status  runnerapi.Migration
	target  target
	// inst is nil until the source has offered a running VM.
	inst *instance
}

func (s *receiving) run(ctx context.Context, r *Runner) state {
	r.Observed.setPhase(runnerapi.Receiving)
	s.lastMigration = s.request.ID
	s.status = runnerapi.Migration{ID: s.request.ID, Port: r.machine.Network.FreePort(runnerapi.MigrationPort)}
	var next state
	var err error
	s.target, err = r.host.listen(s.request, s.status.Port)
	if err == nil {
		next, err = s.receive(ctx, r)
		if err != nil && s.inst != nil && s.target.ReadyForPostCopy() {
			s.inst.qemu.Kill() // A QEMU that is waiting for a page cannot be asked to quit.
		}
		s.target.Finish(err)
	}
	if err != nil {
		s.step(r, runnerapi.StepFailed)
		return s.end(s.inst, migrationFailure(err))
	}
	r.log.Info("the VM has migrated to this runner", zap.String("migration", s.request.ID))
	if err := r.host.disks.Sync(); err != nil {
		r.log.Warn("cannot sync the root disk's directory; a power failure may lose the disk", zap.Error(err))
	}
	s.step(r, runnerapi.StepCompleted)
	switch next := next.(type) {
	case *running:
		next.inst.disks.start(next.inst.ctx)
	case *suspended:
		next.begin(r)
	}
	return next
}

func (s *receiving) step(r *Runner, step runnerapi.MigrationStep) {
	s.status.Step, s.status.PostCopy = step, s.status.PostCopy || step == runnerapi.StepPostCopy
	r.Observed.setMigration(s.status)
}

// receive returns the next state once the whole VM is here.
func (s *receiving) receive(parent context.Context, r *Runner) (state, error) {
	ctx, cancel := r.desired.until(parent, nil)
	defer cancel()
	go func() {
		committed := func(d desired) bool { return d.Incoming != nil && d.Incoming.Committed }
		if _, err := r.desired.WaitFor(ctx, committed); err == nil {
			s.target.RelayCommit()
		}
	}()
	if err := s.setUpNetwork(parent, ctx, r); err != nil {
		return nil, err
	}
	s.step(r, runnerapi.StepListening)
	offer, err := s.target.AwaitOffer(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.checkMachine(offer.Hardware, r.machine); err != nil {
		return nil, err
	}
	if offer.Suspended != nil {
		return s.receiveSuspended(ctx, r, offer.State)
	}
	return s.receiveRunning(ctx, r, offer.State)
}

func (s *receiving) receiveRunning(ctx context.Context, r *Runner, vm snapshot.State) (state, error) {
	offeredAt := time.Now()
	r.Observed.Update(func(o *runnerapi.Observed) { o.Unready = vm.Unready })
	disks, err := r.host.disks.OpenIncoming(ctx, vm.Hardware)
	if err != nil {
		return nil, err
	}
	s.inst, err = startInstance(ctx, r, s.net, instanceConfig{vm.Hardware, vm.Runtime, vm.Resources, disks, nil})
	disks.Close()
	if err != nil {
		return nil, err
	}
	inst := s.inst
	ctx, unbind := inst.bind(ctx)
	defer unbind()
	s.step(r, runnerapi.StepCopyingDisk)
	err = s.target.Prepare(ctx, inst.qemu, r.opts.Dir, func() error {
		if r.opts.ShareUserfaultfd {
			return qemu.ShareUserfaultfd()
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	err = s.target.Receive(ctx, inst.ctx, inst.qemu, migrate.ReceiveOptions{
		BaseDigest: r.host.disks.BaseDigest(),
		Step:       func(step runnerapi.MigrationStep) { s.step(r, step) },
		Claim:      func(commit migrate.CommitData) error { return s.claim(r, vm, offeredAt, commit) },
	})
	if err != nil {
		return nil, err
	}

	// The guest now runs here. With post-copy some of its memory is still to come, and a stop must wait for it.
	s.target.ReportRunning()
	inst.connect(agentDelay, health{workload: vm.Workload, unready: vm.Unready})
	ctx, cancel := s.target.PostCopyContext(inst.ctx)
	defer cancel()
	inst.resizer.Adopt(ctx)
	next := &running{carryover: s.carryover, inst: inst, seed: scalerSeed{state: vm.Scaling}}
	return next, s.target.AwaitMemory(ctx, inst.qemu)
}

// claim makes a running VM this runner's, after the commit and before its guest is unpaused.
func (s *receiving) claim(r *Runner, vm snapshot.State, offeredAt time.Time, commit migrate.CommitData) error {
	// The VM may have migrated in order to get back the size that it had before a suspend.
	if size := r.desired.Get().Size; !vm.Resources.Requested.Covers(size) {
		s.awaitRestore(r, size)
	}
	s.importCommit(r, vm, offeredAt, commit)
	vm.LogOffset = max(vm.LogOffset, commit.LogOffset)
	s.adoptWorkload(r, vm)
	// The file's name says which copy of the root disk is the VM's, so it changes before the guest writes.
	if err := r.host.disks.Claim(); err != nil {
		return err
	}
	go network.Replay(commit.Frames)
	return nil
}

func (s *receiving) receiveSuspended(ctx context.Context, r *Runner, vm snapshot.State) (state, error) {
	offeredAt := time.Now()
	if err := r.host.checkHardware(ctx, vm.Hardware); err != nil {
		return nil, fmt.Errorf("the VM could not wake on this host: %w", err)
	}
	disks, err := r.host.disks.OpenIncoming(ctx, vm.Hardware)
	if err != nil {
		return nil, err
	}
	defer disks.Close()
	record := snapshot.Record{VM: vm}
	record.Key, err = newSnapshotKey(r.machine)
	if err != nil {
		return nil, err
	}
	s.step(r, runnerapi.StepCopyingDisk)
	err = s.target.ReceiveSuspended(ctx, func(memory io.Reader) error {
		sum, err := r.snapshots.WriteMemory(memory, record.Key)
		if err == nil && sum != vm.Suspended.Memory {
			return errors.New("its memory does not match its checksum")
		}
		return err
	}, disks.Copied(), r.host.disks.BaseDigest())
	if err != nil {
		return nil, err
	}
	s.step(r, runnerapi.StepReceived)
	commit, err := s.target.AwaitCommit(ctx)
	if err != nil {
		return nil, err
	}
	failpoint.At("target-committed")
	s.importCommit(r, vm, offeredAt, commit)
	record.Disks, err = snapshot.Stamps(disks.Writable())
	warnUnlessPersisted(r, cmp.Or(err, r.snapshots.Commit(record)))
	// The root disk's name says which runner's directory has the VM, so it changes last.
	if err := r.host.disks.Claim(); err != nil {
		return nil, err
	}
	s.target.ReportRunning()
	next, err := s.adoptSuspended(r, record, commit.Frames)
	if err != nil {
		return s.end(nil, startFailure(err)), nil
	}
	next.wakeReason = commit.WakeReason
	return next, nil
}

// importCommit continues the source's usage accounting and its tracking of client requests.
func (s *receiving) importCommit(r *Runner, vm snapshot.State, offeredAt time.Time, commit migrate.CommitData) {
	if vm.Meter != nil && commit.MeterClock > 0 {
		// The source's clock also covers the time that the offer took to get here. A relayed commit lacks it.
		offeredAt = time.Now().Add(-(commit.MeterClock - vm.Meter.Clock).Duration())
	}
	r.Usage.Start(vm.Meter, offeredAt)
	if vm.Load != nil {
		r.Usage.SetLoad(*vm.Load)
	}
	if err := s.net.ImportRequests(commit.Requests); err != nil {
		r.log.Warn("client requests from before the migration will not keep the VM awake", zap.Error(err))
	}
}

// adoptWorkload takes over a workload that another runner started.
func (c *carryover) adoptWorkload(r *Runner, vm snapshot.State) {
	c.started, c.sleep = true, runnerapi.Sleep{RequestToken: vm.SleepRequest}
	r.Agent.Logs().StartAt(vm.LogOffset)
	r.Agent.State().Set(vm.Workload)
	r.Observed.Update(func(o *runnerapi.Observed) { o.Workload, o.Sleep = vm.Workload, new(c.sleep) })
}
