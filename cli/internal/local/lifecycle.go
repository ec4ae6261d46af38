package local

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Start starts to boot a VM from its disk, after a change to its record unless that is nil.
// It does nothing to a VM that runs, and waits for one that is stopping.
func (h Host) Start(ctx context.Context, name string, change func(*store.Record) error, progress io.Writer) error {
	alive := func(c supervisor.Client) (bool, error) {
		for vm, err := range c.Watch(ctx) {
			if err != nil || vm.Status.Phase.Ended() || vm.Status.Reason() == v1.ReasonStopping {
				return false, err
			}
			if change != nil {
				return true, fmt.Errorf("VM %q is running: stop it to change its disk or ports", name)
			}
			return true, nil
		}
		return false, nil
	}
	return h.eitherWay(ctx, name, alive, func(dir store.VMDir, lock *os.File) error {
		record, err := dir.Load()
		if err == nil && change != nil {
			size := record.VM.Spec.Guest.RootDisk.Size
			err = change(&record)
			if err == nil && !size.Equal(record.VM.Spec.Guest.RootDisk.Size) && !dir.AsleepSince().IsZero() {
				err = fmt.Errorf("VM %q sleeps: stop it to change its disk", name)
			}
		}
		if err == nil {
			err = cmp.Or(checkFiles(dir, record.VM), h.checkVolumesFree(record.VM))
		}
		if err != nil {
			return err
		}
		ports, err := supervisor.BindPorts(record.Publish)
		if err != nil {
			return err
		}
		defer ports.Close()
		programs, err := findPrograms(ctx, progress)
		if err != nil {
			return err
		}
		if s := record.VM.Spec.Sleep; s != nil {
			s.Request, s.RequestID = "", ""
		}
		// Should the supervisor be killed, the record must not tell of an earlier, clean end.
		record.VM.Status = v1.VirtualMachineStatus{RestartCount: record.VM.Status.RestartCount}
		if err := dir.Save(record); err != nil {
			return err
		}
		return supervisor.Launch(dir, lock, programs, ports, record.Outbound)
	})
}

// EditStopped changes the record of a VM that has ended, once its supervisor has gone.
func (h Host) EditStopped(ctx context.Context, name string, change func(*store.Record) error) error {
	leaving := func(c supervisor.Client) (bool, error) {
		for vm, err := range c.Watch(ctx) {
			if err == nil && !vm.Status.Phase.Ended() {
				return true, fmt.Errorf("VM %q has been started again", name)
			}
			break
		}
		return false, nil
	}
	return h.eitherWay(ctx, name, leaving, func(dir store.VMDir, _ *os.File) error {
		record, err := dir.Load()
		if err == nil {
			err = change(&record)
		}
		if err != nil {
			return err
		}
		return dir.Save(record)
	})
}

// Stop returns when a VM has stopped: in order, or with force as if its power were cut.
func (h Host) Stop(ctx context.Context, name string, force bool) error {
	h, asked := h.Only(name), false
	err := h.eitherWay(ctx, name,
		func(c supervisor.Client) (bool, error) {
			asked = true
			return false, c.Stop(ctx, force)
		},
		func(dir store.VMDir, _ *os.File) error { return powerOff(dir) })
	if _, gone := h.find(name); asked && gone != nil {
		return nil //nolint:nilerr // It stopped, and whoever ran it has removed it.
	}
	return err
}

// powerOff is for a VM that has no supervisor.
func powerOff(dir store.VMDir) error {
	slept := !dir.AsleepSince().IsZero()
	if _, err := dir.PowerOff(); err != nil || !slept {
		return err
	}
	record, err := dir.Load()
	if err != nil {
		return err
	}
	supervisor.MarkEnded(record.VM, &runnerapi.Result{
		Reason: runnerapi.ReasonStopped, Started: true,
		Message: "the VM was asleep, with its disks written out, and was powered off",
	})
	return dir.Save(record)
}
