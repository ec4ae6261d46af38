package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/diskspace"
	"github.com/bellows-vm/bellows/internal/manifest"
	"github.com/bellows-vm/bellows/internal/snapstore"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

var errNeverBooted = errors.New("it has never booted, so it has no disks")

// takeStopped copies the disks of a VM whose lock the caller holds.
func (h Host) takeStopped(
	ctx context.Context, dir store.VMDir, at runnerapi.SnapshotLocation, p backend.Progress,
) error {
	record, err := dir.Load()
	if err != nil {
		return err
	} else if record.Restore != nil {
		return fmt.Errorf("its restore of snapshot %q is unfinished: start it first", record.Restore.Request.Snapshot)
	}
	files, err := readFiles(dir, record.VM)
	if err != nil {
		return err
	}
	root, err := dir.RootDisk()
	if errors.Is(err, fs.ErrNotExist) {
		return errNeverBooted
	} else if err != nil {
		return err
	}
	parts, disks := []snapstore.PartName{snapstore.RootPart}, []store.Disk{root}
	for _, d := range record.VM.Spec.Disks {
		if !d.Writable() {
			continue
		}
		volume := store.VolumeOf(h.Home, record.VM.Name, d)
		lock, err := volume.Lock(true)
		if err != nil {
			return err
		}
		defer lock.Close()
		if !volume.HasData() {
			return errNeverBooted
		}
		parts, disks = append(parts, snapstore.VolumePart(d.Name)), append(disks, volume.Disk())
	}

	m := snapstore.Manifest{ID: rand.Text(), Created: time.Now(), VM: supervisor.SnapshotVM(record)}
	to, err := snapstore.Dir(at.Dir).Create(ctx, at.Name, record.VM.Name)
	if err != nil {
		return err
	}
	defer to.Close()
	for i, disk := range disks {
		if err := h.copyDisk(ctx, to, parts[i], disk, p); err != nil {
			return fmt.Errorf("copy %s: %w", parts[i], err)
		}
	}
	if err := snapstore.WriteFiles(ctx, to, files); err != nil {
		return err
	}
	return to.Commit(ctx, &m)
}

// readFiles returns the VM's own copies, whatever the host's Secrets have become.
func readFiles(dir store.VMDir, vm *v1.VirtualMachine) (snapstore.Files, error) {
	if err := dir.MoveSecrets(); err != nil {
		return nil, err
	}
	kept, err := dir.ReadCopies(vm)
	if err != nil {
		return nil, err
	}
	all, missing, err := sources{manifest: &manifest.File{}, kept: kept, lost: dir.LostSecret}.resolve(vm)
	return all.files(), cmp.Or(err, missing)
}

func (h Host) copyDisk(
	ctx context.Context, to snapstore.Writer, part snapstore.PartName, disk store.Disk, p backend.Progress,
) error {
	p(storingDisks, v1.Transfer{})
	raw := disk.File
	if disk.Base != "" {
		temp, remove, err := store.Snapshots(h.Home).Temporary()
		if err != nil {
			return err
		}
		defer remove()
		raw = filepath.Join(string(temp), "disk")
		data := diskspace.AllocatedAt(disk.File) + diskspace.AllocatedAt(disk.Base)
		if err := snapstore.CheckSpace(string(temp), data); err != nil {
			return err
		}
		if err := disk.Flatten(ctx, raw); err != nil {
			return err
		}
	}
	f, err := os.Open(raw)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	content := snapstore.Counted(snapstore.FileExtents(ctx, f), counter(p, storingDisks, diskspace.Allocated(info)))
	return to.Write(ctx, part, units.Bytes(info.Size()), content)
}
