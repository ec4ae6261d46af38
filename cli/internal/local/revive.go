package local

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/events"
	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// ReviveCommand is the hidden command of bellows that runs Revive.
const ReviveCommand = "revive"

const (
	eventStartFailed      = runnerapi.ReasonStartFailed
	eventDependencyFailed = "DependencyFailed"
	eventHostStopped      = "HostStopped"
)

// Revive starts a VM for the watcher, unless it no longer should, and waits until its guest runs. If that fails, the VM
// is left due.
func (h Host) Revive(ctx context.Context, name string) error {
	h = h.PinnedTo(name)
	var client supervisor.Client
	var s standing
	err := h.withVM(ctx, name, untilAnswered(ctx), func(dir store.VMDir, lock *os.File) (err error) {
		s, err = loadStanding(dir)
		if err != nil || !s.awaitsWatcher(bootID()) {
			return err
		}
		client = h.client(dir)
		return h.revive(ctx, dir, lock, s)
	})
	if client.Dir == "" || errors.Is(err, ErrMoved) {
		return err
	}
	if err == nil {
		err = awaitGuest(ctx, client)
	}
	if err == nil && s.intent.Resume {
		_, err = client.Change(ctx, backend.SleepChange{Request: v1.Resume, RequestID: rand.Text()[:8]})
		return err
	}
	if err == nil || ctx.Err() != nil {
		return nil
	}
	failure := "the VM did not start: " + err.Error()
	_ = client.Dir.AddEvents(events.Warning(eventStartFailed, "%s", failure))
	return client.Dir.EditIntent(func(i *store.Intent) bool {
		was := i.State
		i.State, i.Failure, i.Resume = store.Due, failure, s.intent.Resume
		return was == store.Started || was == store.Due
	})
}

// untilAnswered is for withVM. It is done if the lock is a supervisor's.
func untilAnswered(ctx context.Context) func(supervisor.Client) (bool, error) {
	return func(c supervisor.Client) (bool, error) {
		for _, err := range c.Watch(ctx) {
			return true, err
		}
		return false, nil
	}
}

func (h Host) revive(ctx context.Context, dir store.VMDir, lock *os.File, s standing) error {
	next := s.intent
	next.State, next.Failure, next.Resume = store.Started, "", false
	h.revived = &next
	if status := &s.VM.Status; s.intent.State == store.Started && s.Move == nil {
		countRestart(dir, status, supervisorKilled)
		// A start that fails must not lose the count.
		if err := dir.Save(s.Record); err != nil {
			return err
		}
	}
	return h.start(ctx, dir, lock, s.Record, io.Discard)
}

func countRestart(dir store.VMDir, status *v1.VirtualMachineStatus, cause string) {
	status.RestartCount++
	status.LastRestartCause = cause
	_ = dir.AddEvents(events.Warning(events.Restarted, "%s", cause))
}

// awaitGuest fails if the VM ends before its workload has started, unless it was stopped or killed.
func awaitGuest(ctx context.Context, c supervisor.Client) error {
	var last *v1.VirtualMachine
	for vm, err := range c.Watch(ctx) {
		if err != nil {
			record, _ := c.Dir.Load()
			vm = record.VM
		}
		last = vm
		if vm == nil || vm.Status.Phase.Live() || vm.Status.StartTime != nil {
			return nil
		}
	}
	if last != nil && last.Status.Phase == v1.Failed {
		return errors.New(format.Availability(last))
	}
	return nil
}
