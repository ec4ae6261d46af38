package local

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/cli/internal/project"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/cli/internal/vmdir"
	"github.com/bellows-vm/bellows/cli/internal/volumes"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/manifest"
	"github.com/bellows-vm/bellows/proto/units"
)

// projection is the files that a manifest has for a disk.
type projection struct {
	disk  v1.Disk
	files []guestapi.File
}

// projections returns those of a VM. With all, every disk that needs files must get them.
func projections(vm *v1.VirtualMachine, m *manifest.File, all bool) (found []projection, err error) {
	for _, d := range vm.Spec.Disks {
		source, optional := project.Source(d)
		switch files, has, err := project.Files(d, m); {
		case err != nil:
			return nil, err
		case has || all && optional:
			found = append(found, projection{d, files})
		case all && source != "":
			return nil, fmt.Errorf("disk %s needs %s: on one host, put it in the same file as the VM", d.Name, source)
		}
	}
	return found, nil
}

// supply gives a VM its files, and makes or grows its volumes. It returns the disks that the manifest spoke of.
func (h Host) supply(dir vmdir.Dir, vm *v1.VirtualMachine, files []projection, m *manifest.File) (disks []v1.Disk, err error) {
	for _, p := range files {
		if err := dir.SetFiles(vm, p.disk, p.files); err != nil {
			return nil, fmt.Errorf("disk %s: %w", p.disk.Name, err)
		}
		disks = append(disks, p.disk)
	}
	for _, d := range vm.Spec.Disks {
		if d.PersistentVolumeClaim == nil {
			continue
		}
		name, size := d.PersistentVolumeClaim.ClaimName, units.Bytes(0)
		if i := slices.IndexFunc(m.Claims, func(c *corev1.PersistentVolumeClaim) bool { return c.Name == name }); i >= 0 {
			size = units.Bytes(m.Claims[i].Spec.Resources.Requests.Storage().Value())
		}
		volume, err := volumes.Named(h.Home, name)
		if err == nil {
			err = volume.Ensure(size)
		}
		if err != nil {
			return nil, err
		}
		// One that is larger already stays so.
		if has, _ := volume.Size(); has == size {
			disks = append(disks, d)
		}
	}
	return disks, nil
}

// Update gives a VM the ConfigMaps, Secrets and sizes of claims that a manifest has for it,
// and returns the disks that they are for.
func (h Host) Update(ctx context.Context, name string, m *manifest.File) ([]v1.Disk, error) {
	vm, err := h.Get(ctx, name)
	dir, missing := vmdir.Find(h.Home, name)
	if err := cmp.Or(err, missing); err != nil {
		return nil, err
	}
	files, err := projections(vm, m, false)
	if err != nil {
		return nil, err
	}
	disks, err := h.supply(dir, vm, files, m)
	if err != nil {
		return nil, err
	}
	return disks, h.Refresh(ctx, name)
}

// Refresh has a VM's supervisor, if it has one, look at its volumes' sizes again.
func (h Host) Refresh(ctx context.Context, name string) error {
	_, err := h.amend(ctx, name, supervisor.Size{})
	return err
}

// checkFiles fails for a VM whose Secrets have gone with a restart of the host.
func checkFiles(dir vmdir.Dir, vm *v1.VirtualMachine) error {
	for _, d := range vm.Spec.Disks {
		switch source, optional := project.Source(d); {
		case source == "" || dir.HasFiles(vm, d):
		case optional && !dir.HadSecret(d):
			if err := dir.SetFiles(vm, d, nil); err != nil {
				return err
			}
		default:
			return fmt.Errorf("VM %q lacks %s, as Secrets are kept only in memory: give it again with bellows update %[1]s -f FILE", vm.Name, source)
		}
	}
	return nil
}
