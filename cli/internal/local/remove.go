package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
)

// RemoveOptions are the options of Remove.
type RemoveOptions struct {
	// Force powers off a running VM.
	Force bool
	// Volumes also deletes the data of the image's VOLUMEs, and the volumes that were created for a branch.
	Volumes bool
}

// Kept lists the volumes that still hold the data of a removed VM's VOLUMEs.
type Kept struct {
	Volumes []store.Volume
	// RootDisk is a copy of the root disk, if that may hold such data.
	RootDisk store.Volume
}

// Remove deletes a VM and its root disk.
func (h Host) Remove(ctx context.Context, name string, how RemoveOptions) (kept Kept, err error) {
	err = h.withVM(ctx, name,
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

func (h Host) remove(ctx context.Context, dir store.VMDir, how RemoveOptions) (kept Kept, err error) {
	record, unreadable := dir.Load()
	if record.Move.Incoming() {
		if taken, err := settleIncoming(dir, record.Move); err != nil || !taken {
			return Kept{}, err
		}
	}
	if unreadable == nil {
		for _, d := range record.VM.Spec.Disks {
			if store.IsImageVolume(d) || record.OwnVolumes && d.Writable() {
				kept.Volumes = append(kept.Volumes, store.VolumeOf(h.Home, record.VM.Name, d))
			}
		}
	}
	if !record.DisposableRoot && !how.Volumes {
		kept.RootDisk, err = h.copyRootDisk(ctx, dir)
		if err != nil {
			return Kept{}, fmt.Errorf("VM %q is not removed: its root disk may hold a VOLUME's data, and cannot be "+
				"copied: %w; use --volumes to delete that data", dir.Name(), err)
		}
	}
	err = dir.Remove()
	if err == nil && how.Volumes {
		kept.Volumes, err = h.removeUnused(kept.Volumes)
	}
	return kept, err
}

// copyRootDisk copies the root disk to a new volume. It returns "" if the VM has never booted.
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

// removeUnused deletes volumes, and returns those it kept because a VM uses them, or might.
func (h Host) removeUnused(all []store.Volume) (kept []store.Volume, failed error) {
	for _, v := range all {
		if v.MayBeUsed() {
			kept = append(kept, v)
		} else if !v.Missing() {
			failed = errors.Join(failed, v.Remove())
		}
	}
	return kept, failed
}
