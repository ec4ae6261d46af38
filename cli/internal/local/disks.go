package local

import (
	"context"
	"errors"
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
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// claim pairs a disk's volume with its requested size.
type claim struct {
	disk   v1.Disk
	volume store.Volume
	// size is the requested minimum, or zero for any. current is zero if the volume does not exist.
	size, current units.Bytes
	// inManifest is whether the manifest has the PersistentVolumeClaim, or a template.
	inManifest bool
}

// claims returns the claims of a valid VM's disks.
func (h Host) claims(vm *v1.VirtualMachine, m *manifest.File) (found []claim, err error) {
	for _, d := range vm.Spec.Disks {
		if d.ClaimName(vm.Name) == "" {
			continue
		}
		c := claim{disk: d, volume: store.VolumeOf(h.Home, vm.Name, d)}
		c.current, err = c.volume.Size()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		matches := func(o *corev1.PersistentVolumeClaim) bool { return o.Name == c.volume.Name() }
		if i := slices.IndexFunc(m.Claims, matches); i >= 0 {
			c.size, c.inManifest = units.Bytes(m.Claims[i].Spec.Resources.Requests.Storage().Value()), true
		} else if t := d.VolumeClaimTemplate; t != nil {
			c.size, c.inManifest = units.Bytes(t.Spec.Resources.Requests.Storage().Value()), true
		} else if store.IsImageVolume(d) && c.current == 0 {
			// A user who asks for a large root disk wants that space for the data.
			c.size = max(store.DefaultVolumeSize, units.Bytes(vm.Spec.Guest.RootDisk.Size.Value()))
		}
		if err := c.volume.CheckSize(c.size); err != nil {
			return nil, err
		}
		found = append(found, c)
	}
	return found, nil
}

// provision creates or grows a VM's volumes.
func provision(claims []claim) error {
	for _, c := range claims {
		if err := c.volume.Ensure(c.size); err != nil {
			return err
		}
	}
	return nil
}

// checkVolumesFree fails if a running VM has locked one of the volumes. Call it before changing anything.
func (h Host) checkVolumesFree(vm *v1.VirtualMachine) error {
	for i, d := range translate.Desired(vm).Machine.Disks {
		if d.Kind != runnerapi.Volume {
			continue
		}
		volume := store.VolumeOf(h.Home, vm.Name, vm.Spec.Disks[i])
		if volume.Missing() {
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

// Refresh makes a VM's supervisor, if it has one, reread the sizes of its volumes.
func (h Host) Refresh(ctx context.Context, name string) error {
	return h.withVM(ctx, name,
		func(c supervisor.Client) (bool, error) {
			_, err := c.Change(ctx, backend.SizeChange{})
			return true, err
		},
		func(store.VMDir, *os.File) error { return nil })
}
