package vm

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/bellows-vm/bellows/runner/internal/disk"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// disks are all those of the VM, opened.
type disks struct {
	root   disk.Files
	drives disk.Opened
}

func (d disks) Close() {
	d.root.Close()
	d.drives.Close()
}

func (d disks) writable() []*os.File { return append([]*os.File{d.root.Overlay}, d.drives.Files...) }

// copied returns those that move with the VM.
func (d disks) copied() []*os.File {
	files := []*os.File{d.root.Overlay}
	for i, drive := range d.drives.Drives {
		if drive.Volume == "" {
			files = append(files, d.drives.Files[i])
		}
	}
	return files
}

// openDisks opens the disks of a VM that sleeps, as they are.
func (r *Runner) openDisks(h qemu.Hardware) (d disks, err error) {
	d.root, err = r.disk.Reopen()
	if err != nil {
		return d, err
	}
	d.drives, err = r.drives().Reopen(h.Drives)
	if err != nil {
		d.Close()
	}
	return d, err
}

// openIncoming makes the disks for a migration to fill.
func (r *Runner) openIncoming(ctx context.Context, h qemu.Hardware) (d disks, err error) {
	if err := r.fits(h); err != nil {
		return d, err
	}
	d.root, err = r.disk.OpenIncoming(ctx, h.DiskSize)
	if err != nil {
		return d, err
	}
	d.drives, err = r.drives().OpenIncoming(h.Drives)
	if err != nil {
		d.Close()
	}
	return d, err
}

func (r *Runner) fits(h qemu.Hardware) error {
	if !slices.Equal(h.MACs, r.net.MACs()) || h.BootMemory != r.machine.Min.Memory {
		return errors.New("the VM has a different machine from the one that this runner was told to expect")
	}
	return nil
}

// setUpNetwork builds the network, once.
func (r *Runner) setUpNetwork(ctx context.Context) (err error) {
	if r.net != nil {
		return nil
	}
	r.net, err = network.Setup(ctx, r.machine.Network)
	if err == nil {
		r.followLimits()
	}
	return err
}

// startFor starts a paused QEMU with the hardware that a VM has.
func (r *Runner) startFor(ctx context.Context, vm migrate.Offer, d disks) error {
	return r.startQEMU(ctx, qemu.Config{
		Hardware: vm.Hardware, Base: d.root.Base, Overlay: d.root.Overlay, Drives: d.drives.Files,
	}, vm.Runtime, vm.Resources)
}
