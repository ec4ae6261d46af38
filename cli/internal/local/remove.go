package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
)

// Removal says how far Remove may go.
type Removal struct {
	// Force powers off a VM that runs.
	Force bool
	// Volumes also deletes the data of the image's VOLUMEs.
	Volumes bool
}

// Kept is the volumes that have the data of a removed VM's VOLUMEs.
type Kept struct {
	Volumes []store.Volume
	// RootDisk is the root disk's copy, if that may have such data.
	RootDisk store.Volume
}

// Remove deletes a VM and its root disk.
func (h Host) Remove(ctx context.Context, name string, how Removal) (kept Kept, err error) {
	err = h.eitherWay(ctx, name,
		func(c supervisor.Client) (bool, error) {
			if how.Force {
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
		func(dir store.VMDir, _ *os.File) (err error) {
			kept, err = h.remove(ctx, dir, how)
			return err
		})
	return kept, err
}

func (h Host) remove(ctx context.Context, dir store.VMDir, how Removal) (kept Kept, err error) {
	record, unreadable := dir.Load()
	if unreadable == nil {
		for _, d := range record.VM.Spec.Disks {
			if store.IsImageVolume(d) {
				kept.Volumes = append(kept.Volumes, store.VolumeOf(h.Home, d))
			}
		}
	}
	if !record.DisposableRoot && !how.Volumes {
		kept.RootDisk, err = h.copyRootDisk(ctx, dir)
		if err != nil {
			return Kept{}, fmt.Errorf("VM %q is not removed, as its root disk may have the data of a VOLUME and cannot "+
				"be kept: %w; --volumes deletes that data", dir.Name(), err)
		}
	}
	err = dir.Remove()
	if err == nil && how.Volumes {
		kept.Volumes, err = h.removeUnused(kept.Volumes)
	}
	return kept, err
}

// copyRootDisk returns no volume for a VM that has never booted.
func (h Host) copyRootDisk(ctx context.Context, dir store.VMDir) (store.Volume, error) {
	disk, err := dir.RootDisk()
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	volume, err := store.NamedVolume(h.Home, store.VolumeName(dir.Name()+"-root", rand.String(5)))
	if err != nil {
		return "", err
	}
	return volume, volume.Import(ctx, disk)
}

// removeUnused returns the volumes that stay, because a VM has them or may have.
func (h Host) removeUnused(all []store.Volume) (kept []store.Volume, failed error) {
	dirs, err := store.ListVMs(h.Home)
	if err != nil {
		return all, err
	}
	for _, v := range all {
		used := slices.ContainsFunc(dirs, func(dir store.VMDir) bool {
			record, err := dir.Load()
			return err != nil || v.IsDiskOf(record.VM)
		})
		_, err := v.Size()
		if used {
			kept = append(kept, v)
		} else if !errors.Is(err, fs.ErrNotExist) {
			failed = errors.Join(failed, v.Remove())
		}
	}
	return kept, failed
}
