package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/datadir"
	"github.com/bellows-vm/bellows/internal/manifest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Update is what a manifest changes of a VM.
type Update struct {
	// Before is the VM as it is, and After as it should be. After is nil if it stays.
	Before, After *v1.VirtualMachine
	// Await returns when the VM has acted on its new spec.
	Await func(*v1.VirtualMachine) error
	// Sources has ConfigMaps, Secrets and sizes of claims.
	Sources *manifest.File
}

// Updated is the disks that a manifest spoke of.
type Updated struct {
	Disks []v1.Disk
	// Larger are those whose volumes have more than their claims ask for.
	Larger []v1.Disk
}

// Update makes a change. If that fails, it takes back what it has done of it.
func (h Host) Update(ctx context.Context, u Update) (updated Updated, err error) {
	vm := u.Before
	h.uid = vm.UID
	dir, err := h.find(vm.Name)
	if err != nil {
		return updated, err
	}
	files, err1 := projections(vm, u.Sources, false)
	claims, err2 := h.claims(vm, u.Sources)
	err = errors.Join(err1, err2)
	if err != nil {
		return updated, err
	}

	var undo []func() error
	defer func() {
		for i := len(undo) - 1; i >= 0 && err != nil; i-- {
			failed := undo[i]()
			if failed != nil {
				err = errors.Join(err, fmt.Errorf("a part of the update stays in force: %w", failed))
			}
		}
	}()
	if u.After != nil {
		changed, err := h.amend(ctx, vm.Name, supervisor.ReplacementBy(u.After))
		if err != nil {
			return updated, err
		}
		undo = append(undo, func() error {
			restored, err := h.amend(context.WithoutCancel(ctx), vm.Name, supervisor.ReplacementBy(vm))
			if err != nil || ctx.Err() != nil {
				return err
			}
			return u.Await(restored)
		})
		err = u.Await(changed)
		if err != nil {
			return updated, err
		}
	}
	for _, p := range files {
		had, missing := datadir.Read(dir.Files(vm, p.disk))
		err = supply(dir, vm, []projection{p}, nil)
		if err != nil {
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
		if c.size >= c.has && c.named {
			updated.Disks = append(updated.Disks, c.disk)
		} else if c.named {
			updated.Larger = append(updated.Larger, c.disk)
		}
	}
	// Growth cannot be taken back, so it is last.
	err = supply(dir, vm, nil, claims)
	if err == nil && slices.ContainsFunc(claims, func(c claim) bool { return c.size > c.has }) {
		err = h.Refresh(ctx, vm.Name)
	}
	return updated, err
}
