package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/hostnet"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// MoveOptions are the options of Move.
type MoveOptions struct {
	To Destination
	// Publish replaces publications on the new host.
	Publish []v1.Publication
	// Progress gets notes on what takes long.
	Progress io.Writer
}

// Move is Migrate to another host, with the VM's volumes. If the guest is lost on the way, it boots on the host that
// has its disks.
func (h Host) Move(
	ctx context.Context, m *v1.VirtualMachineMigration, how MoveOptions,
) iter.Seq2[*v1.VirtualMachineMigration, error] {
	return func(yield func(*v1.VirtualMachineMigration, error) bool) {
		name := m.Spec.VMName
		h := h.PinnedTo(name)
		dir, request, stream, err := h.prepareMove(ctx, m, how)
		if err != nil {
			yield(nil, err)
			return
		}
		defer stream.Close()
		for m, err := range h.client(dir).Move(ctx, request, stream) {
			if errors.Is(err, supervisor.ErrGone) || err == nil && m.Status.Phase == v1.MigrationFailed {
				err = h.recoverFromMove(ctx, name, m, how)
			}
			if !yield(m, err) {
				return
			}
		}
	}
}

// recoverFromMove boots a VM whose guest a failed move has ended, unless the other host has it or it was stopped. It
// returns nil if the migration's status tells all. m is nil if the supervisor has exited.
func (h Host) recoverFromMove(ctx context.Context, name string, m *v1.VirtualMachineMigration, how MoveOptions) error {
	why := "its supervisor exited"
	if m != nil {
		outcome := meta.FindStatusCondition(m.Status.Conditions, v1.ConditionComplete)
		if outcome.Reason != supervisor.ReasonMoveUnconfirmed {
			return nil
		}
		why = outcome.Message
	}
	result := "it has lost its memory, and boots here from its disks"
	err := h.withVM(ctx, name,
		func(c supervisor.Client) (bool, error) {
			// Only the supervisor that is exiting has the move. Another was started by the watcher.
			record, err := c.Dir.Load()
			return err == nil && record.Move == nil, nil
		},
		func(dir store.VMDir, lock *os.File) error {
			record, err1 := dir.Load()
			intent, err2 := dir.Intent()
			if err := cmp.Or(err1, err2); err != nil {
				return err
			}
			if record.Move == nil || intent.State == store.Stopped || intent.State == store.Held {
				result = "it is here, and not running"
				return settleMove(ctx, dir, record.Move)
			}
			return h.start(ctx, dir, lock, record, how.Progress)
		})
	if err != nil {
		return fmt.Errorf("the migration of VM %q was interrupted (%s): %w", name, why, err)
	}
	return fmt.Errorf("VM %q was not migrated (%s): %s", name, why, result)
}

// prepareMove leaves a supervisor waiting on the other host, with all that does not change while the VM runs.
func (h Host) prepareMove(
	ctx context.Context, m *v1.VirtualMachineMigration, how MoveOptions,
) (dir store.VMDir, request supervisor.MoveRequest, stream *os.File, err error) {
	dir, err = h.find(m.Spec.VMName)
	if err != nil {
		return dir, request, nil, err
	}
	offer, err := h.offer(ctx, dir, how)
	if err != nil {
		return dir, request, nil, fmt.Errorf("VM %q cannot be moved: %w", dir.Name(), err)
	}
	request = supervisor.MoveRequest{
		Migration: m, Generation: offer.Record.VM.Generation, Move: store.Move{ID: rand.Text(), To: how.To.String()},
	}
	for name, v := range offer.Volumes {
		if !v.ReadOnly {
			request.Move.Volumes = append(request.Move.Volumes, name)
		}
	}
	target, err := dial(ctx, how.To)
	if err != nil {
		return dir, request, nil, err
	}
	reply, err := target.call(ctx, receiveRequest{
		Versions: supervisor.MoveVersions, Home: how.To.home(), ID: request.Move.ID, Name: dir.Name(), Offer: offer,
	})
	if err != nil {
		return dir, request, nil, err
	}
	files, err := h.filesFor(dir, offer, reply)
	if err != nil {
		target.close()
		return dir, request, nil, fmt.Errorf("%s: %w", how.To, err)
	}
	if len(files) > 1 {
		fmt.Fprintf(how.Progress, "%s: copying its image and any read-only volumes, which %s lacks\n", dir.Name(), how.To)
	}
	sent := dir.FilesChanged()
	// A target that fails reads to the end, and then says why.
	if err := store.SendFiles(ctx, target, files); err != nil {
		return dir, request, nil, target.fail(ctx, err)
	}
	if _, err := target.call(ctx, nil); err != nil {
		return dir, request, nil, err
	}
	if !dir.FilesChanged().Equal(sent) {
		target.close()
		return dir, request, nil, fmt.Errorf("VM %q was changed while its image was copied: try again", dir.Name())
	}
	stream, err = target.detach()
	return dir, request, stream, err
}

func (h Host) offer(ctx context.Context, dir store.VMDir, how MoveOptions) (*moveOffer, error) {
	record, err1 := dir.Load()
	vm, err2 := h.Get(ctx, dir.Name())
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	if record.Move != nil || record.Restore != nil {
		return nil, errors.New("a restore or another migration between hosts is in progress")
	}
	record.VM = vm.DeepCopy()
	Publish(record.VM, how.Publish)
	if len(record.VM.Spec.Guest.Ports) != len(vm.Spec.Guest.Ports) {
		return nil, errors.New("--publish can name only ports that the guest already has")
	}
	if hostnet.GuestOf(record.VM.Spec.Network, record.Address) != hostnet.GuestOf(vm.Spec.Network, record.Address) {
		return nil, errors.New("--publish cannot change whether it has clients beyond loopback, or over IPv6, which its " +
			"guest sets up at boot: use bellows restart --publish")
	}
	if errs := record.VM.Validate(); len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	others, err := Host{Home: h.Home}.List(ctx, backend.Filter{})
	if err == nil {
		err = checkIndependent(vm, others)
	}
	offer := &moveOffer{Record: record, BaseDigest: dir.BaseDigest(), Volumes: map[string]offeredVolume{}}
	for _, d := range vm.Spec.Disks {
		if name := d.ClaimName(vm.Name); name != "" && err == nil {
			v := offeredVolume{ReadOnly: !d.Writable()}
			v.Size, err = store.VolumeOf(h.Home, vm.Name, d).Size()
			offer.Volumes[name] = v
		}
	}
	return offer, err
}

// checkIndependent fails if another VM would lose a volume or a peer with the VM's move.
func checkIndependent(vm *v1.VirtualMachine, all []v1.VirtualMachine) error {
	for _, other := range all {
		if other.Name == vm.Name {
			continue
		}
		for _, d := range vm.Spec.Disks {
			shares := func(o v1.Disk) bool { return o.ClaimName(other.Name) == d.ClaimName(vm.Name) }
			if d.Writable() && slices.ContainsFunc(other.Spec.Disks, shares) {
				return fmt.Errorf("its volume %q is a disk of VM %q too", d.ClaimName(vm.Name), other.Name)
			}
		}
		for _, n := range vm.Spec.Network.Private {
			shares := func(o v1.PrivateNetwork) bool { return o.Name == n.Name }
			if !other.Status.Phase.Ended() && slices.ContainsFunc(other.Spec.Network.Private, shares) {
				return fmt.Errorf("VM %q runs on its private network %s, which does not reach other hosts: stop that VM first",
					other.Name, n.Name)
			}
		}
	}
	return nil
}

// filesFor returns the files that the target lacks, for store.SendFiles.
func (h Host) filesFor(dir store.VMDir, offer *moveOffer, has receiveReply) (map[string]string, error) {
	files := map[string]string{stagedFiles: dir.Files("")}
	if !has.Base {
		files[filepath.Base(dir.Base())] = dir.Base()
	}
	for name, offered := range offer.Volumes {
		volume, _ := store.NamedVolume(h.Home, name)
		theirs, exists := has.Volumes[name]
		if !exists {
			if offered.ReadOnly {
				files[filepath.Join(stagedVolumes, name)] = string(volume)
			}
			continue
		}
		if ours, err := volume.Digest(); err != nil {
			return nil, err
		} else if ours != theirs {
			return nil, fmt.Errorf("it has a volume %q with other data", name)
		}
	}
	return files, nil
}
