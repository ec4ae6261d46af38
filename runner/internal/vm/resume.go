package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/autoscale"
	"github.com/bellows-vm/bellows/runner/internal/disk"
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/snapshot"
)

// suspended has no QEMU. The VM is a snapshot, and a wake proxy holds its addresses.
type suspended struct {
	carryover
	snapshot snapshot.Record
	proxy    *network.WakeProxy
	// sessions is how many sessions had been opened before the suspend. Any more wake the VM.
	sessions int
	// wakeReason is why the VM must resume, and wokenAt since when. A wake is never withdrawn.
	wakeReason string
	wokenAt    time.Time
	// retryDelay and retryAt are set once a resume has failed.
	retryDelay time.Duration
	retryAt    time.Time
}

// begin starts a new suspend. It is not called when a failed resume or migration returns to this state.
func (s *suspended) begin(r *Runner) {
	if err := s.proxy.AttachTaps(); err != nil {
		s.wakeReason = "it cannot listen for the traffic that would wake it: " + err.Error()
	}
	info := s.snapshot.VM.Suspended
	s.sleep = runnerapi.Sleep{
		RequestToken: s.sleep.RequestToken, SuspendNumber: s.sleep.SuspendNumber + 1, Since: info.Since,
		WakeSize: info.WakeSize, MinWakeSize: s.minSize(r.machine), WakeReason: s.wakeReason,
		SnapshotSize: info.Memory.Size, Reserved: r.desired.Get().Sleep.ApprovalTimeout != 0,
	}
	r.Observed.Update(s.observe)
}

func (s *suspended) observe(o *runnerapi.Observed) {
	saved := s.snapshot.VM
	o.Phase, o.Runtime, o.Workload, o.Sleep = runnerapi.Sleeping, &saved.Runtime, saved.Workload, new(s.sleep)
	o.Resources = runnerapi.Resources{Requested: saved.Suspended.WakeSize, Revision: saved.Resources.Revision}
	// It was ready when the suspend began, and must stay so for a Service to wake it.
	o.Unready = nil
}

// minSize is the smallest size that the VM can resume with. It includes all memory that is still plugged.
func (s *suspended) minSize(m runnerapi.Machine) runnerapi.Size {
	h := s.snapshot.VM.Hardware
	return runnerapi.Size{CPU: m.Min.CPU, Memory: (h.BootMemory + h.Plugged).RoundUp(m.MemoryStep)}
}

func (s *suspended) run(_ context.Context, r *Runner) state {
	defer time.AfterFunc(time.Second, debug.FreeOSMemory).Stop()
	for {
		switch d, next, wait := s.decide(r); next {
		case actionResume:
			return &resuming{*s}
		case actionSend:
			return &sendingSuspended{*s, *d.Outgoing}
		case actionStop:
			s.proxy.Close()
			return s.end(nil, runnerapi.Result{
				Reason: runnerapi.ReasonStopped, Message: "the VM was sleeping, with its disks flushed, and was powered off",
			})
		default:
			wait(nil)
		}
	}
}

// decide records and reports anything that wakes the VM, and chooses the next action. wait blocks until that
// choice may have changed or done is closed, and reports whether it was the latter.
func (s *suspended) decide(r *Runner) (d desired, next action, wait func(done <-chan struct{}) bool) {
	d, desiredChanged := r.desired.Subscribe()
	packet, packetArrived := s.proxy.WakeReason.Subscribe()
	sessions, sessionsChanged := r.sessions.Subscribe()

	reported := s.sleep
	s.wakeReason = cmp.Or(s.wakeReason, wakeReason(d.Desired, s.sleep.RequestToken, packet, sessions.total != s.sessions))
	if d.newSnapshot(s.lastSnapshot) {
		s.wakeReason = cmp.Or(s.wakeReason, "a snapshot was requested")
	}
	if s.wakeReason != "" {
		s.wokenAt = cmp.Or(s.wokenAt, time.Now())
	} else if d.Sleep.RequestToken != "" {
		s.sleep.RequestToken = d.Sleep.RequestToken // A suspend request needs no action: the VM is already suspended.
	}
	s.sleep.WakeReason, s.sleep.Reserved = s.wakeReason, d.Sleep.ApprovalTimeout != 0
	if s.sleep != reported {
		r.Observed.setSleep(s.sleep)
	}

	next, recheck := nextWhileSuspended(suspendedInputs{
		now: time.Now(), spec: d.Sleep, number: s.sleep.SuspendNumber, wokenAt: s.wokenAt, retryAt: s.retryAt,
		stop: d.Stop, migration: d.newMigration(s.lastMigration) != nil,
	})
	return d, next, func(done <-chan struct{}) bool {
		select {
		case <-desiredChanged:
		case <-packetArrived:
		case <-sessionsChanged:
		case <-alarm(recheck):
		case <-done:
			return true
		}
		return false
	}
}

// resuming loads the snapshot into a new QEMU. If the snapshot proves to be damaged, the VM boots from its
// disks. After any other failure it stays suspended and retries.
type resuming struct{ from suspended }

func (s *resuming) run(ctx context.Context, r *Runner) state {
	from, began := &s.from, time.Now()
	from.proxy.DetachTaps()
	inst, err := s.load(ctx, r)
	if err != nil && inst != nil {
		inst.qemu.Kill()
		inst.close()
	}
	if snapstore.IsCorrupt(err) {
		from.proxy.Close()
		s.capUnlessApproved(r)
		return &coldBooting{from.carryover, err}
	} else if err != nil {
		return s.retryLater(r, err)
	}

	// The workload stays frozen until the new session has set the guest's clock.
	inst.connect(0, health{workload: from.snapshot.VM.Workload})
	from.proxy.Replay()
	r.Usage.Resume()
	if from.retryDelay != 0 {
		from.sleep.Failure = nil
		r.Observed.setSleep(from.sleep)
	}
	seed := scalerSeed{state: from.snapshot.VM.Scaling}
	if s.capUnlessApproved(r) {
		seed.state = s.startAtMinSize(r, inst)
	} else if !from.snapshot.VM.Resources.Resizing {
		inst.resizer.Adopt(inst.ctx)
	}
	r.Events.Woke(time.Since(began))
	r.Usage.ClearSample()
	r.log.Info("the VM has resumed", zap.String("because", from.wakeReason), zap.Duration("took", time.Since(began)))
	ctx, cancel := context.WithTimeout(inst.ctx, agentTimeout)
	defer cancel()
	_ = r.Agent.Connected(ctx)
	discardSnapshot(r)
	failpoint.At("woken")
	inst.disks.start(inst.ctx)
	return &running{carryover: from.carryover, inst: inst, seed: seed}
}

// load succeeds when the guest runs. After an error the guest has not run, unless that is a snapstore.Corrupt.
// It returns any instance that it started, also with an error.
func (s *resuming) load(ctx context.Context, r *Runner) (*instance, error) {
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	record, saved := s.from.snapshot, s.from.snapshot.VM
	memory, err := r.snapshots.Open(record)
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	disks, err := r.host.disks.Reopen(saved.Hardware)
	if errors.Is(err, disk.ErrScratchGone) {
		return nil, snapstore.Corrupt(err.Error())
	} else if err != nil {
		return nil, err
	}
	defer disks.Close()
	if err := cmp.Or(record.CheckDisks(disks.Writable()), s.from.checkMachine(saved.Hardware, r.machine)); err != nil {
		return nil, err
	}
	inst, err := startInstance(ctx, r, s.from.net,
		instanceConfig{saved.Hardware, saved.Runtime, saved.Resources, disks, nil})
	if err != nil {
		return nil, cmp.Or(memory.Check(), err)
	}
	ctx, unbind := inst.bind(ctx)
	defer unbind()
	err = inst.qemu.Load(ctx, memory)
	err = cmp.Or(memory.Check(), err)
	if err == nil {
		err = r.snapshots.RemoveRecord()
	}
	if err != nil {
		return inst, err
	}
	failpoint.At("wake-loaded")
	err = inst.qemu.Continue(ctx)
	if _, rejected := errors.AsType[*qmp.Error](err); err != nil && !rejected {
		return inst, snapstore.Corrupt("the guest may already have run from this snapshot: " + err.Error())
	}
	return inst, err
}

// retryLater returns to suspended after a failure that was not the snapshot's fault.
func (s *resuming) retryLater(r *Runner, cause error) state {
	from := &s.from
	r.Observed.Update(from.observe)
	r.Usage.Pause()
	from.snapshot.VM.SleepRequest = from.sleep.RequestToken
	warnUnlessPersisted(r, r.snapshots.WriteRecord(from.snapshot))
	if err := from.proxy.AttachTaps(); err != nil {
		r.log.Warn("cannot listen for the traffic that wakes the VM", zap.Error(err))
	}
	from.failSleep(r, runnerapi.ReasonNotWoken,
		"the VM cannot wake yet, and keeps its snapshot unless it is stopped: "+cause.Error())
	if d := r.desired.Get(); d.newSnapshot(from.lastSnapshot) {
		from.lastSnapshot = d.Snapshot.ID
		r.Observed.setSnapshot(runnerapi.Snapshot{
			ID: d.Snapshot.ID, Step: runnerapi.SnapshotFailed,
			Failure: snapshotFailure(nil, fmt.Errorf("the VM sleeps, and cannot wake: %w", cause)),
		})
	}
	from.retryDelay = backoff.Double(from.retryDelay, 250*time.Millisecond, 10*time.Second)
	from.retryAt = time.Now().Add(from.retryDelay)
	return from
}

// capUnlessApproved holds the VM to its reservation until the driver approves the resume, and reports whether it did.
func (s *resuming) capUnlessApproved(r *Runner) (capped bool) {
	r.desired.Update(func(d *desired) {
		d.reservation = &reservation{suspend: s.from.sleep.SuspendNumber, size: s.from.minSize(r.machine)}
		d.applyReservation()
		capped = d.reservation != nil
	})
	return capped
}

// startAtMinSize makes the reservation the VM's current size, and returns the scaler's state for that size.
func (s *resuming) startAtMinSize(r *Runner, inst *instance) *autoscale.State {
	saved, size := s.from.snapshot.VM, s.from.minSize(r.machine)
	r.log.Warn("the pod did not grow in time, so the VM resumes at its reserved size",
		zap.Stringer("cpus", size.CPU), zap.Stringer("memory", size.Memory))
	s.from.expectRegrowth(r, saved.Suspended.WakeSize)
	inst.resizer.Current.Requested = size
	inst.reportResources(inst.resizer.Current)
	if saved.Scaling == nil {
		return nil
	}
	return &autoscale.State{Policy: saved.Scaling.Policy.WithSize(size), Decisions: saved.Scaling.Decisions}
}

// recovering takes over a suspended VM that an earlier runner left in this directory.
type recovering struct{ carryover }

func (s *recovering) run(ctx context.Context, r *Runner) state {
	record, err := r.snapshots.Read()
	if snapstore.IsCorrupt(err) {
		return &coldBooting{s.carryover, err}
	} else if err != nil {
		return s.end(nil, startFailure(fmt.Errorf("cannot read the VM's snapshot, which has been kept: %w", err)))
	}
	if err := s.setUpNetwork(ctx, ctx, r); err != nil {
		return s.end(nil, startFailure(err))
	}
	r.Usage.Start(nil, time.Now())
	next, err := s.adoptSuspended(r, record, nil)
	if err != nil {
		return s.end(nil, startFailure(err))
	}
	next.begin(r)
	return next
}

// adoptSuspended takes over a VM that another runner suspended, and the frames that were buffered for it.
func (c *carryover) adoptSuspended(r *Runner, record snapshot.Record, frames [][]byte) (next *suspended, err error) {
	c.adoptWorkload(r, record.VM)
	r.Usage.Pause()
	c.expectRegrowth(r, record.VM.Suspended.WakeSize)
	next = &suspended{carryover: *c, snapshot: record}
	// A session that is already open is waiting for this VM, and wakes it.
	r.sessions.Update(func(v *sessions) { v.blocked, next.sessions = true, v.total-v.open })
	next.proxy, err = c.net.StartWakeProxy()
	if err != nil {
		return nil, err
	}
	next.proxy.ImportFrames(frames)
	return next, nil
}

// coldBooting discards a damaged snapshot, so that the VM can boot from its disks.
type coldBooting struct {
	carryover
	cause error
}

func (s *coldBooting) run(ctx context.Context, r *Runner) state {
	r.log.Warn("the snapshot cannot be resumed, so the VM boots from its disks", zap.Error(s.cause))
	r.Agent.Logs().StartAt(0)
	r.Agent.State().Set(guestapi.State{})
	r.caches.fit(nil, 0) // The new guest has not been sent their sizes.
	s.sleep = runnerapi.Sleep{RequestToken: r.desired.Get().Sleep.RequestToken, SuspendNumber: s.sleep.SuspendNumber}
	message := clip("the VM was booted from its disks, as its snapshot could not be resumed: " + s.cause.Error())
	s.sleep.Failure = &runnerapi.Problem{Reason: runnerapi.ReasonStateDamaged, Message: message}
	r.Observed.Update(func(o *runnerapi.Observed) {
		o.Phase, o.Workload, o.Sleep = runnerapi.Booting, guestapi.State{}, new(s.sleep)
	})
	if err := r.snapshots.Discard(); err != nil {
		return s.end(nil, startFailure(err))
	}
	ctx, cancel := r.desired.until(ctx, nil)
	defer cancel()
	k, err := r.opts.Kernel(ctx)
	if err != nil {
		return s.end(nil, startFailure(err))
	}
	return &booting{s.carryover, k}
}
