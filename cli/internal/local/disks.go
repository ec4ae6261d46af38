package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/manifest"
	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// projection holds the files that a manifest's ConfigMap or Secret supplies for a disk.
type projection struct {
	disk  v1.Disk
	files []guestapi.File
}

// projections returns the files that a manifest, or else a snapshot, supplies for a VM's disks. With all, a missing
// source is an error unless it is optional.
func projections(
	vm *v1.VirtualMachine, m *manifest.File, saved snapstore.Files, all bool,
) (found []projection, err error) {
	for _, d := range vm.Spec.Disks {
		source, optional := DiskSource(d)
		savedFiles, isSaved := saved[d.Name]
		switch files, has, err := DiskFiles(d, m); {
		case err != nil:
			return nil, err
		case !has && isSaved && source != "":
			found = append(found, projection{d, savedFiles})
		case has || all && optional:
			found = append(found, projection{d, files})
		case all && source != "":
			return nil, fmt.Errorf("disk %s needs %s: on one host, put it in the same file as the VM", d.Name, source)
		}
	}
	return found, nil
}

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

// provision writes a VM's files, and creates or grows its volumes.
func provision(dir store.VMDir, vm *v1.VirtualMachine, files []projection, claims []claim) error {
	for _, p := range files {
		if err := dir.SetFiles(vm, p.disk, p.files); err != nil {
			return fmt.Errorf("disk %s: %w", p.disk.Name, err)
		}
	}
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

// checkFiles fails if a VM's Secrets were lost when the host rebooted.
func checkFiles(dir store.VMDir, vm *v1.VirtualMachine) error {
	for _, d := range vm.Spec.Disks {
		switch source, optional := DiskSource(d); {
		case source == "" || dir.HasFiles(vm, d):
		case optional && !dir.HadSecret(d):
			if err := dir.SetFiles(vm, d, nil); err != nil {
				return err
			}
		default:
			return fmt.Errorf("VM %q lacks %s, because Secrets are kept only in memory: "+
				"supply it again with bellows update %[1]s -f FILE", vm.Name, source)
		}
	}
	return nil
}

// DiskSource returns a disk's ConfigMap or Secret as Kind/name, and whether it is optional.
func DiskSource(d v1.Disk) (name string, optional bool) {
	switch {
	case d.ConfigMap != nil:
		return "ConfigMap/" + d.ConfigMap.Name, *cmp.Or(d.ConfigMap.Optional, new(false))
	case d.Secret != nil:
		return "Secret/" + d.Secret.SecretName, *cmp.Or(d.Secret.Optional, new(false))
	default:
		return "", false
	}
}

// DiskFiles returns a disk's files, and whether the manifest has its source.
func DiskFiles(d v1.Disk, m *manifest.File) (files []guestapi.File, found bool, err error) {
	data := map[string][]byte{}
	addText := func(texts map[string]string) {
		for key, text := range texts {
			data[key] = []byte(text)
		}
	}
	var items []corev1.KeyToPath
	var mode *int32
	for _, c := range m.ConfigMaps {
		if d.ConfigMap != nil && c.Name == d.ConfigMap.Name {
			found, items, mode = true, d.ConfigMap.Items, d.ConfigMap.DefaultMode
			maps.Copy(data, c.BinaryData)
			addText(c.Data)
		}
	}
	for _, s := range m.Secrets {
		if d.Secret != nil && s.Name == d.Secret.SecretName {
			found, items, mode = true, d.Secret.Items, d.Secret.DefaultMode
			maps.Copy(data, s.Data)
			addText(s.StringData)
		}
	}
	if len(items) == 0 {
		for _, key := range slices.Sorted(maps.Keys(data)) {
			items = append(items, corev1.KeyToPath{Key: key, Path: key})
		}
	}
	for _, item := range items {
		content, has := data[item.Key]
		if source, optional := DiskSource(d); !has && !optional {
			return nil, true, fmt.Errorf("disk %s: %s has no key %q", d.Name, source, item.Key)
		} else if has {
			files = append(files, guestapi.File{
				Path: path.Clean(item.Path), Mode: fs.FileMode(*cmp.Or(item.Mode, mode, new(int32(0o644)))), Data: content,
			})
		}
	}
	return files, found, nil
}

// UnusedSources returns, as Kind/name, the ConfigMaps and Secrets in a manifest that none of its VMs uses.
func UnusedSources(m *manifest.File) (names []string) {
	for _, c := range m.ConfigMaps {
		names = append(names, "ConfigMap/"+c.Name)
	}
	for _, s := range m.Secrets {
		names = append(names, "Secret/"+s.Name)
	}
	used := map[string]bool{}
	for _, vm := range m.VMs {
		for _, d := range vm.Spec.Disks {
			source, _ := DiskSource(d)
			used[source] = true
		}
		for _, s := range vm.Spec.ImagePullSecrets {
			used["Secret/"+s.Name] = true
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return used[name] })
}
