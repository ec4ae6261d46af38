// Package capture takes a snapshot of a running VM.
package capture

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/disk"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
	"github.com/bellows-vm/bellows/runner/internal/snapshot"
)

const (
	// agentTimeout bounds a freeze or a thaw, for which clients wait.
	agentTimeout = 30 * time.Second
	// cleanUpTimeout bounds letting the guest run again, which nothing else interrupts.
	cleanUpTimeout = time.Minute
)

// QEMU is the part of a *qemu.Process that a snapshot uses.
type QEMU interface {
	CurrentHardware(context.Context) (qemu.Hardware, error)
	RunState(context.Context) (qemu.RunState, error)
	Pause(context.Context) error
	PreCopy(ctx context.Context, w qemu.Freezer, store func(io.Reader) error, saved func() error) error
	Save(ctx context.Context, store func(io.Reader) error, saved func() error) error
	CancelSave(context.Context) error
	PrepareViews(context.Context, []qemu.View) error
	StartViews(context.Context, []qemu.View) error
	ExportViews(context.Context, []qemu.View) error
	ReadView(context.Context, *qemu.View) snapstore.Extents
	RemoveViews(context.Context, []qemu.View) error
}

// Agent is the part of a *guest.Agent that a snapshot uses.
type Agent interface {
	CanChangeIdentity() bool
	Freeze(context.Context) error
	// SetClock also thaws the workload.
	SetClock(context.Context) error
}

// Config describes one snapshot.
type Config struct {
	QEMU    QEMU
	Agent   Agent
	Request runnerapi.SnapshotRequest
	Machine runnerapi.Machine
	To      snapstore.Writer
	// Dir is the runner's directory.
	Dir    string
	Report func(runnerapi.Snapshot)
	Log    *zap.Logger
}

// Snapshot is a snapshot in progress. Call Capture, then Store, and always Close.
type Snapshot struct {
	Config
	status   runnerapi.Snapshot
	manifest snapstore.Manifest
	// views and parts have an element for each disk.
	views []qemu.View
	parts []snapstore.PartName
	// spooled is the memory while it waits in the runner's directory. Its key is nil if it does not.
	spooled struct {
		key *snapstore.Key
		sum snapstore.Checksum
	}
	// stopped is since when the workload has not run, or zero while it does.
	stopped time.Time
}

// ErrGuestStuck wraps the error of a Capture after which the guest could not be made to run.
var ErrGuestStuck = errors.New("the guest could not be continued after a snapshot")

var errStorageFull = errors.New("the guest is paused, because its storage is full")

// Capture fixes the instant that the snapshot shows, and saves the memory. It returns with the guest running, and
// nothing else may change the VM until then. state is the VM's, without its hardware.
func (s *Snapshot) Capture(ctx context.Context, state snapshot.State) error {
	s.status = runnerapi.Snapshot{ID: s.Request.ID, Step: runnerapi.SnapshotCapturing}
	s.manifest = snapstore.Manifest{ID: rand.Text(), VM: s.Request.VM}
	if err := s.prepare(ctx, state); err != nil {
		return err
	}
	var err error
	if s.Request.DisksOnly {
		s.stopped = time.Now()
		err = s.QEMU.Pause(ctx)
		if err == nil {
			err = s.startViews(ctx)
		}
	} else {
		err = s.saveMemory(ctx)
	}
	if err != nil {
		return cmp.Or(s.rollBack(ctx), err)
	}
	return s.QEMU.ExportViews(ctx, s.views)
}

func (s *Snapshot) prepare(ctx context.Context, state snapshot.State) (err error) {
	if run, err := s.QEMU.RunState(ctx); err != nil || run != qemu.StateRunning {
		return cmp.Or(err, errStorageFull)
	}
	state.Hardware, err = s.QEMU.CurrentHardware(ctx)
	if err != nil {
		return err
	}
	if !s.Request.DisksOnly {
		if !s.Agent.CanChangeIdentity() {
			return errors.New("the VM was booted by an earlier release, whose guest cannot be copied: " +
				"restart the VM, or leave its memory out")
		}
		has := state.Resources
		s.manifest.Memory = &snapstore.Memory{
			Size: has.Requested.Max(runnerapi.Size{Memory: has.PluggedMemory}), Runtime: state.Runtime,
		}
		s.manifest.Memory.State, err = json.Marshal(state)
		if err != nil {
			return err
		}
	}
	for _, d := range disk.Parts(s.Machine) {
		if s.Request.DisksOnly && d.Part.NeedsMemory() {
			continue
		}
		// The file has no name, so a kill leaves nothing behind.
		scratch, err := os.CreateTemp(s.Dir, "view-")
		if err != nil {
			return err
		}
		_ = os.Remove(scratch.Name())
		s.views, s.parts = append(s.views, qemu.View{Disk: d.Node, Scratch: scratch}), append(s.parts, d.Part)
	}
	return s.QEMU.PrepareViews(ctx, s.views)
}

func (s *Snapshot) saveMemory(ctx context.Context) error {
	store := func(memory io.Reader) error { return s.storeMemory(ctx, memory) }
	saved := func() error { return s.startViews(ctx) }
	failpoint.At("snapshot-copying-memory")
	err := s.QEMU.PreCopy(ctx, freezer{s}, store, saved)
	if !errors.Is(err, qemu.ErrNotFrozen) {
		return err
	}
	s.Log.Info("the guest is paused while all its memory is saved", zap.Error(err))
	err = s.rollBack(ctx)
	if err == nil {
		err = freezer{s}.Freeze(ctx)
	}
	if err != nil {
		return err
	}
	return s.QEMU.Save(ctx, store, saved)
}

// startViews takes a paused guest, and lets it run again.
func (s *Snapshot) startViews(ctx context.Context) error {
	s.manifest.Created = time.Now()
	failpoint.At("snapshot-paused")
	if err := s.QEMU.StartViews(ctx, s.views); err != nil {
		return err
	}
	if err := s.QEMU.CancelSave(ctx); err != nil {
		return err
	}
	if s.Request.DisksOnly {
		s.countDowntime() // The workload is not frozen, so it does not wait for the clock.
	}
	return freezer{s}.Thaw(ctx)
}

// rollBack lets the guest and its workload run, whatever has been done to them.
func (s *Snapshot) rollBack(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	if err := s.QEMU.CancelSave(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrGuestStuck, err)
	}
	// The request stays on its way to a guest that is slow to answer, and a new session repeats it.
	if err := (freezer{s}).Thaw(ctx); err != nil {
		s.Log.Warn("the workload may still be frozen", zap.Error(err))
	}
	return nil
}

func (s *Snapshot) countDowntime() {
	if !s.stopped.IsZero() {
		s.status.Downtime = max(s.status.Downtime, units.ToMillis(time.Since(s.stopped)))
		s.stopped = time.Time{}
	}
}

type freezer struct{ *Snapshot }

func (f freezer) Freeze(ctx context.Context) error {
	f.stopped = time.Now()
	return f.askAgent(ctx, "freeze", f.Agent.Freeze)
}

func (f freezer) Thaw(ctx context.Context) error {
	defer f.countDowntime()
	return f.askAgent(ctx, "thaw", f.Agent.SetClock)
}

// askAgent does not wait for a guest whose storage is full, because nothing continues that until Capture has returned.
func (f freezer) askAgent(parent context.Context, verb string, request func(context.Context) error) error {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	go func() {
		for backoff.Sleep(ctx, progressInterval) {
			if state, _ := f.QEMU.RunState(ctx); state == qemu.StateIOError {
				fail(errStorageFull)
			}
		}
	}()
	timed, cancel := context.WithTimeoutCause(ctx, agentTimeout,
		fmt.Errorf("the guest did not %s its workload within %s", verb, agentTimeout))
	defer cancel()
	return request(timed)
}

// Close removes all that the snapshot has added to QEMU and to the runner's directory.
func (s *Snapshot) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	err := s.QEMU.RemoveViews(ctx, s.views)
	for _, v := range s.views {
		// This frees the space even if QEMU keeps its descriptor.
		err = errors.Join(err, v.Scratch.Truncate(0), v.Scratch.Close())
	}
	return errors.Join(err, os.RemoveAll(snapshot.Store(s.Dir).MemoryFile()))
}
