package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/datadir"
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
}

// Updated lists the disks that a manifest applied to.
type Updated struct {
	Disks []v1.Disk
	// Larger are the disks whose volumes are larger than their claims request.
	Larger []v1.Disk
}

// Update applies an update. On failure it reverts the steps that it has completed.
func (h Host) Update(ctx context.Context, u Update) (updated Updated, err error) {
	vm := u.Before
	h.uid = vm.UID
	dir, err := h.find(vm.Name)
	if err != nil {
		return updated, err
	}
	files, err1 := projections(vm, u.Sources, nil, false)
	claims, err2 := h.claims(cmp.Or(u.After, vm), u.Sources)
	var backups *schedule
	if u.After != nil && !vm.Status.Phase.Ended() && !equality.Semantic.DeepEqual(u.After.Spec.Backup, vm.Spec.Backup) {
		backups, err = scheduleOf(ctx, u.After)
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
	for _, p := range files {
		had, missing := datadir.Read(dir.Files(vm, p.disk))
		if err := provision(dir, vm, []projection{p}, nil); err != nil {
			return updated, err
		}
		undo = append(undo, func() error {
			if missing != nil {
				return os.RemoveAll(dir.Files(vm, p.disk))
			}
			return dir.SetFiles(vm, p.disk, had)
		})
		updated.Disks = append(updated.Disks, p.disk)
	}
	for _, c := range claims {
		if c.size >= c.current && c.inManifest {
			updated.Disks = append(updated.Disks, c.disk)
		} else if c.inManifest {
			updated.Larger = append(updated.Larger, c.disk)
		}
	}
	// Growing a volume and replacing the scheduler cannot be reverted, so they come last.
	err = provision(dir, vm, nil, claims)
	if err == nil && backups != nil {
		err = backups.launch(dir, vm.UID)
	}
	if err == nil && slices.ContainsFunc(claims, func(c claim) bool { return c.size > c.current }) {
		err = h.Refresh(ctx, vm.Name)
	}
	return updated, err
}
