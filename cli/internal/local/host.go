package local

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/events"
	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/systemd"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Outcome is what StartAll or StopAll has done with a VM.
type Outcome struct {
	Name string `json:"name"`
	// State is starting, stopped or suspended.
	State string `json:"state"`
	// Note is why it was not done as asked.
	Note string `json:"note,omitempty"`
}

// StartAll has the VMs that should run started, as at the host's boot, and returns without waiting for them. Each
// starts after those that it depends on, and is tried until it does.
func (h Host) StartAll() (outcomes []Outcome, failed error) {
	dirs, failed := store.ListVMs(h.Home)
	for _, dir := range dirs {
		due, err := markDue(dir)
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("VM %q: %w", dir.Name(), err))
		} else if due {
			outcomes = append(outcomes, Outcome{Name: dir.Name(), State: "starting"})
		}
	}
	failed = errors.Join(failed, h.callWatcher())
	if unit := systemd.Own(); unit.IsPackaged() {
		data, _ := json.Marshal(unit)
		failed = errors.Join(failed, os.WriteFile(store.WatcherOf(h.Home).UnitFile(), data, 0o600))
	}
	return outcomes, failed
}

func markDue(dir store.VMDir) (due bool, err error) {
	lock, err := dir.Lock()
	if errors.Is(err, store.ErrLocked) {
		// One that the first release has started is watched from now on, as is one that StopAll never reached.
		return false, dir.EditIntent(func(i *store.Intent) bool {
			unwatched := i.State == store.Held || i.State == store.Started && i.Boot == ""
			i.State, i.Boot = store.Started, bootID()
			return unwatched
		})
	} else if err != nil {
		return false, err
	}
	defer lock.Close()
	s, err := loadStanding(dir)
	if err != nil || !s.startsAtBoot() {
		return false, err
	}
	// The count is not worth leaving the VM stopped for.
	if s.intent.State == store.Started && s.lost() && !s.suspended {
		countRestart(dir, &s.VM.Status, "the host went down, or "+supervisorKilled)
		_ = dir.Save(s.Record)
	}
	err = dir.EditIntent(func(i *store.Intent) bool {
		due = i.State != store.Stopped
		i.State, i.Boot = store.Due, bootID()
		return due
	})
	return due, err
}

const (
	suspendTimeout  = 10 * time.Minute
	powerOffTimeout = 30 * time.Second
)

// StopAll shuts the VMs down or suspends them, as at the host's shutdown, each after those that depend on it. They
// still should run, so StartAll brings them back. A VM that is suspended stays so, and one that cannot be suspended is
// shut down. report is called for one VM at a time.
func (h Host) StopAll(ctx context.Context, suspend bool, report func(Outcome)) error {
	vms, failed := h.holdAll()
	vms, _ = backend.StartOrder(vms)
	var mu sync.Mutex
	var all sync.WaitGroup
	down := make([]sync.WaitGroup, len(vms))
	for i := range slices.Backward(vms) {
		down[i].Add(1)
		all.Go(func() {
			defer down[i].Done()
			for j := i + 1; j < len(vms); j++ {
				if dependsOn(vms[j], vms[i].Name) {
					down[j].Wait()
				}
			}
			outcome, err := h.For(vms[i]).stopWithHost(ctx, vms[i], suspend)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failed = errors.Join(failed, fmt.Errorf("VM %q: %w", vms[i].Name, err))
			} else if outcome.State != "" {
				report(outcome)
			}
		})
	}
	all.Wait()
	return failed
}

func dependsOn(vm *v1.VirtualMachine, name string) bool {
	dependencies, _ := backend.Dependencies(vm)
	return slices.ContainsFunc(dependencies, func(d backend.Dependency) bool { return d.Name == name })
}

// holdAll keeps the watcher from starting any VM, and returns those that may be running. One that cannot be held is
// left to systemd's SIGTERM, after which it comes back too.
func (h Host) holdAll() (vms []*v1.VirtualMachine, failed error) {
	dirs, failed := store.ListVMs(h.Home)
	for _, dir := range dirs {
		s, err := loadStanding(dir)
		if err == nil && s.intent.Service == "" && (s.awaitsWatcher(bootID()) || dir.Locked() && !s.VM.Status.Phase.Ended()) {
			err = dir.Hold()
			if err == nil {
				vms = append(vms, s.VM)
			}
		}
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("VM %q: %w", dir.Name(), err))
		}
	}
	return vms, failed
}

// stopWithHost returns no state for a VM that was not running.
func (h Host) stopWithHost(ctx context.Context, vm *v1.VirtualMachine, suspend bool) (Outcome, error) {
	o := Outcome{Name: vm.Name}
	dir, err := h.find(vm.Name)
	if err != nil {
		return o, nil //nolint:nilerr // Its run command has removed it.
	}
	intent, _ := dir.Intent()
	if asleep := !dir.SuspendedSince().IsZero(); dir.Locked() && intent.State != store.Stopped && (asleep || suspend) {
		err := h.suspendWithHost(ctx, dir, !asleep)
		if err == nil {
			o.State = "suspended"
			_ = dir.AddEvents(events.Normal(eventHostStopped, "the VM is suspended until the host starts"))
			return o, nil
		}
		o.Note = "it could not be suspended: " + err.Error()
		_ = dir.AddEvents(events.Warning(eventHostStopped, "%s", o.Note))
	}
	stop := func(force bool, timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return h.withVM(ctx, vm.Name, func(c supervisor.Client) (bool, error) {
			o.State = "stopped"
			// A start that was under way has replaced the hold.
			return false, cmp.Or(dir.Hold(), c.Stop(ctx, force))
		}, markTerminated)
	}
	err = stop(false, supervisor.StopTimeout(vm))
	if errors.Is(err, context.DeadlineExceeded) {
		o.Note = "it did not shut down in time, and was powered off"
		err = stop(true, powerOffTimeout)
	}
	if _, gone := h.find(vm.Name); gone != nil {
		return o, nil //nolint:nilerr // As above.
	}
	return o, err
}

func (h Host) suspendWithHost(ctx context.Context, dir store.VMDir, resume bool) error {
	ctx, cancel := context.WithTimeout(ctx, suspendTimeout)
	defer cancel()
	err := dir.EditIntent(func(i *store.Intent) bool {
		i.Resume = resume
		return resume
	})
	if err == nil {
		err = h.withVM(ctx, dir.Name(), func(c supervisor.Client) (bool, error) { return false, c.SuspendAndExit(ctx) },
			func(store.VMDir, *os.File) error { return nil })
	}
	if err == nil && dir.SuspendedSince().IsZero() {
		return errors.New("it has ended")
	}
	return err
}

// markTerminated shows that it was not the VM's user who stopped it.
func markTerminated(dir store.VMDir, _ *os.File) error {
	s, err := loadStanding(dir)
	if err != nil || s.intent.State != store.Held || s.VM.Status.Reason() != runnerapi.ReasonStopped {
		return err
	}
	translate.Unavailable(s.VM, v1.ReasonTerminated, "the VM was stopped with the host: "+
		format.Availability(s.VM), metav1.Now())
	return dir.Save(s.Record)
}
