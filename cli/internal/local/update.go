package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/manifest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Update describes the changes that a manifest makes to a VM.
type Update struct {
	// Before is the current VM, and After the desired one, or nil if the spec does not change.
	Before, After *v1.VirtualMachine
	// Await returns when the VM has acted on its new spec.
	Await func(*v1.VirtualMachine) error
	// Sources has ConfigMaps, Secrets and sizes of claims.
	Sources *manifest.File
	// files, unless nil, take the place of those ConfigMaps and Secrets.
	files copies
}

// Updated lists the disks that a manifest applied to.
type Updated struct {
	Disks []v1.Disk
	// Variables are those that have another value at the next boot.
	Variables []string
	// Supplied is whether the manifest has any of the VM's ConfigMaps and Secrets.
	Supplied bool
	// Larger are the disks whose volumes are larger than their claims request.
	Larger []v1.Disk
}

// Update applies an update. On failure it reverts the steps that it has completed.
func (h Host) Update(ctx context.Context, u Update) (updated Updated, err error) {
	vm := u.Before
	h.uid = vm.UID
	dir, err := h.find(vm.Name)
	if err == nil {
		err = checkNotMoving(dir)
	}
	if err != nil {
		return updated, err
	}
	next := cmp.Or(u.After, vm)
	files, missing, err1 := h.planFiles(next, u.Sources)
	if u.files != nil {
		files.after = u.files
	}
	// Secrets that were lost may be supplied one at a time.
	if !reflect.DeepEqual(next.FileDisks(), vm.FileDisks()) {
		err1 = cmp.Or(err1, missing)
	}
	claims, err2 := h.claims(next, u.Sources)
	var backups *schedule
	newSchedule := !equality.Semantic.DeepEqual(next.Spec.Backup, vm.Spec.Backup)
	if newSchedule {
		backups, err = h.scheduleOf(ctx, next)
	}
	if vm.Status.Phase.Ended() {
		// The settings may also be given to start.
		newSchedule, err = newSchedule && err == nil, nil
	}
	if err := errors.Join(err1, err2, err); err != nil {
		return updated, err
	}

	var undo []func() error
	defer func() {
		for i := len(undo) - 1; i >= 0 && err != nil; i-- {
			if failed := undo[i](); failed != nil {
				err = errors.Join(err, fmt.Errorf("part of the update could not be reverted: %w", failed))
			}
		}
	}()
	if u.After != nil {
		changed, err := h.Apply(ctx, vm.Name, supervisor.ReplacementFrom(u.After))
		if err != nil {
			return updated, err
		}
		undo = append(undo, func() error {
			restored, err := h.Apply(context.WithoutCancel(ctx), vm.Name, supervisor.ReplacementFrom(vm))
			if err != nil || ctx.Err() != nil {
				return err
			}
			return u.Await(restored)
		})
		if err := u.Await(changed); err != nil {
			return updated, err
		}
	}
	restoreFiles, err := files.write(dir)
	undo = append(undo, restoreFiles)
	if err != nil {
		return updated, err
	}
	updated.Variables = files.Variables
	for _, d := range next.FileDisks() {
		_, supplied := dataIn(u.Sources, d)
		updated.Supplied = updated.Supplied || supplied
		changed := slices.ContainsFunc(files.Disks, func(o v1.Disk) bool { return o.Name == d.Name })
		if changed || supplied && d.MountPath != "" {
			updated.Disks = append(updated.Disks, d)
		}
	}
	for _, c := range claims {
		if c.size >= c.current && c.inManifest {
			updated.Disks = append(updated.Disks, c.disk)
		} else if c.inManifest {
			updated.Larger = append(updated.Larger, c.disk)
		}
	}
	// Growing a volume and replacing the scheduler cannot be reverted, so they come last.
	err = provision(claims)
	if err == nil && newSchedule {
		err = backups.store(dir)
	}
	if err == nil && backups != nil && !vm.Status.Phase.Ended() {
		err = backups.launch(dir, vm.UID)
	}
	if err == nil && slices.ContainsFunc(claims, func(c claim) bool { return c.size > c.current }) {
		err = h.Refresh(ctx, vm.Name)
	}
	return updated, err
}
