package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/manifest"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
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
		source, optional := DiskSource(d)
		switch files, has, err := DiskFiles(d, m); {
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

// claim is a disk's volume, and the least size that it should have.
type claim struct {
	disk   v1.Disk
	volume store.Volume
	// size is zero for any, and has for a volume that does not exist.
	size, has units.Bytes
	// named is whether the manifest has the claim.
	named bool
}

// claims returns those of a valid VM.
func (h Host) claims(vm *v1.VirtualMachine, m *manifest.File) (found []claim, err error) {
	for _, d := range vm.Spec.Disks {
		if d.PersistentVolumeClaim == nil {
			continue
		}
		c := claim{disk: d, volume: store.VolumeOf(h.Home, d)}
		c.has, err = c.volume.Size()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if i := slices.IndexFunc(m.Claims, func(o *corev1.PersistentVolumeClaim) bool {
			return o.Name == c.volume.Name()
		}); i >= 0 {
			c.size, c.named = units.Bytes(m.Claims[i].Spec.Resources.Requests.Storage().Value()), true
		} else if store.IsImageVolume(d) && c.has == 0 {
			// Whoever asks for a large root disk means it for the data.
			c.size = max(store.DefaultVolumeSize, units.Bytes(vm.Spec.Guest.RootDisk.Size.Value()))
		}
		err = c.volume.CheckSize(c.size)
		if err != nil {
			return nil, err
		}
		found = append(found, c)
	}
	return found, nil
}

// supply gives a VM its files, and makes or grows its volumes.
func supply(dir store.VMDir, vm *v1.VirtualMachine, files []projection, claims []claim) error {
	for _, p := range files {
		if err := dir.SetFiles(vm, p.disk, p.files); err != nil {
			return fmt.Errorf("disk %s: %w", p.disk.Name, err)
		}
	}
	for _, c := range claims {
		err := c.volume.Ensure(c.size)
		if err != nil {
			return err
		}
	}
	return nil
}

// checkVolumesFree finds a volume that another VM runs with, before anything is changed.
func (h Host) checkVolumesFree(vm *v1.VirtualMachine) error {
	for i, d := range translate.Desired(vm).Machine.Disks {
		if d.Kind != runnerapi.Volume {
			continue
		}
		volume := store.VolumeOf(h.Home, vm.Spec.Disks[i])
		_, err := volume.Size()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		lock, err := volume.Lock(d.ReadOnly)
		if err != nil {
			return err
		}
		lock.Close()
	}
	return nil
}

// Refresh has a VM's supervisor, if it has one, look at its volumes' sizes again.
func (h Host) Refresh(ctx context.Context, name string) error {
	return h.eitherWay(ctx, name,
		func(c supervisor.Client) (bool, error) {
			_, err := c.Change(ctx, backend.SizeChange{})
			return true, err
		},
		func(store.VMDir, *os.File) error { return nil })
}

// checkFiles fails for a VM whose Secrets have gone with a restart of the host.
func checkFiles(dir store.VMDir, vm *v1.VirtualMachine) error {
	for _, d := range vm.Spec.Disks {
		switch source, optional := DiskSource(d); {
		case source == "" || dir.HasFiles(vm, d):
		case optional && !dir.HadSecret(d):
			if err := dir.SetFiles(vm, d, nil); err != nil {
				return err
			}
		default:
			return fmt.Errorf("VM %q lacks %s, as Secrets are kept only in memory: "+
				"give it again with bellows update %[1]s -f FILE", vm.Name, source)
		}
	}
	return nil
}
