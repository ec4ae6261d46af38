package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/cli/internal/vmdir"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/manifest"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/vm-builder/builder"
)

// Create makes a VM, with what a manifest has for its disks, and starts to boot it. If it
// fails, nothing is left but volumes.
func (h Host) Create(ctx context.Context, record vmdir.Record, sources *manifest.File, progress io.Writer) error {
	vm := record.VM
	if err := vmdir.CheckFree(h.Home, vm.Name); err != nil {
		return err
	}
	files, err := projections(vm, sources, true)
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
	image, err := h.image(ctx, vm.Spec.Guest.RootDisk, progress)
	if err != nil {
		return err
	}

	vm.TypeMeta, vm.Status = v1.TypeMeta(v1.KindVirtualMachine), v1.VirtualMachineStatus{}
	vm.UID, vm.Generation, vm.CreationTimestamp, vm.ResourceVersion, vm.ManagedFields = uuid.NewUUID(), 1, metav1.Now(), "", nil
	dir, lock, err := vmdir.Create(h.Home, record, image.Disk, image.Digest)
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err = h.supply(dir, vm, files, sources); err == nil {
		err = supervisor.Launch(dir, lock, programs, ports, record.Outbound)
	}
	if err != nil {
		return errors.Join(err, dir.Remove())
	}
	return nil
}

func (h Host) image(ctx context.Context, disk v1.RootDisk, progress io.Writer) (builder.Image, error) {
	store, err := builder.OpenStore(h.Home)
	if err != nil {
		return builder.Image{}, err
	}
	if disk.ImagePullPolicy == corev1.PullNever {
		return store.Get(disk.Image)
	}
	return store.Ensure(ctx, disk.Image, builder.Options{Progress: progress, Pull: disk.ImagePullPolicy == corev1.PullAlways})
}

// Start starts to boot a VM from its disk, after a change to its record unless that is nil.
// It does nothing to a VM that runs, and waits for one that is stopping.
func (h Host) Start(ctx context.Context, name string, change func(*vmdir.Record) error, progress io.Writer) error {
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
	return h.eitherWay(ctx, name, alive, func(dir vmdir.Dir, lock *os.File) error {
		record, err := dir.Load()
		if err == nil && change != nil {
			size := record.VM.Spec.Guest.RootDisk.Size
			if err = change(&record); err == nil && !size.Equal(record.VM.Spec.Guest.RootDisk.Size) && !dir.AsleepSince().IsZero() {
				err = fmt.Errorf("VM %q sleeps: stop it to change its disk", name)
			}
		}
		if err == nil {
			err = checkFiles(dir, record.VM)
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

// Stop returns when a VM has stopped: in order, or with force as if its power were cut.
func (h Host) Stop(ctx context.Context, name string, force bool) error {
	asked := false
	err := h.eitherWay(ctx, name,
		func(c supervisor.Client) (bool, error) {
			asked = true
			return false, c.Stop(ctx, force)
		},
		func(dir vmdir.Dir, _ *os.File) error { return powerOff(dir) })
	if _, gone := vmdir.Find(h.Home, name); asked && gone != nil {
		return nil //nolint:nilerr // It stopped, and whoever ran it has removed it.
	}
	return err
}

// powerOff is for a VM that has no supervisor.
func powerOff(dir vmdir.Dir) error {
	slept := !dir.AsleepSince().IsZero()
	if _, err := dir.PowerOff(); err != nil || !slept {
		return err
	}
	record, err := dir.Load()
	if err != nil {
		return err
	}
	supervisor.MarkEnded(record.VM, &runnerapi.Result{Reason: runnerapi.ReasonStopped, Started: true, Message: "the VM was asleep, with its disks written out, and was powered off"})
	return dir.Save(record)
}

// Remove deletes a VM and its disk. One that runs needs force.
func (h Host) Remove(ctx context.Context, name string, force bool) error {
	return h.eitherWay(ctx, name,
		func(c supervisor.Client) (bool, error) {
			if force {
				return false, c.Stop(ctx, true)
			}
			for vm, err := range c.Watch(ctx) {
				if err == nil && !vm.Status.Phase.Ended() {
					err = fmt.Errorf("VM %q is running: stop it first, or use --force", name)
				}
				return false, err
			}
			return false, nil
		},
		func(dir vmdir.Dir, _ *os.File) error { return dir.Remove() })
}
