package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/internal/sockets"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/proto/wire"
	"github.com/bellows-vm/bellows/vm-builder/builder"
)

// ReceiveCommand is the hidden command of bellows that runs Receive.
const ReceiveCommand = "receive"

// receiveRequest offers a VM, or without an offer asks for the outcome of a move.
//
// The reply to an offer says what the target has. The other files follow, and after a second reply the stream belongs
// to the two supervisors. After an outcome, any further request says that the source has acted on it.
type receiveRequest struct {
	Versions wire.Versions `json:"versions"`
	// Home, unless empty, replaces the target's $BELLOWS_HOME.
	Home  string     `json:"home,omitempty"`
	ID    string     `json:"id"`
	Name  string     `json:"name"`
	Offer *moveOffer `json:"offer,omitempty"`
}

type moveOffer struct {
	Record     store.Record             `json:"record"`
	BaseDigest string                   `json:"baseDigest"`
	Volumes    map[string]offeredVolume `json:"volumes,omitempty"`
}

type offeredVolume struct {
	Size     units.Bytes `json:"size"`
	ReadOnly bool        `json:"readOnly,omitempty"`
}

type receiveReply struct {
	Error string `json:"error,omitempty"`
	// Base is whether the target has the image, and Volumes has the digests of the read-only volumes that it has.
	Base    bool              `json:"base,omitempty"`
	Volumes map[string]string `json:"volumes,omitempty"`
	Taken   bool              `json:"taken,omitempty"`
}

// The files that follow an offer are the base of the root disk under its own name, and these directories.
const stagedFiles, stagedVolumes = "files", "volumes"

// Receive is the other end of Move.
func (h Host) Receive(ctx context.Context, in io.Reader, out io.Writer) error {
	_, _ = io.WriteString(out, greeting)
	r, err := wire.Read[receiveRequest](in)
	if err != nil {
		return err
	}
	h.Home = cmp.Or(r.Home, h.Home)
	receipt, err := store.ReceiptOf(h.Home, r.ID)
	if err == nil {
		_, err = supervisor.MoveVersions.Negotiate(r.Versions)
	}
	switch {
	case err != nil:
	case r.Offer == nil:
		err = h.tellOutcome(ctx, r, receipt, in, out)
	default:
		err = h.receiveVM(ctx, r, receipt, in, out)
	}
	if err != nil {
		_ = wire.Write(out, receiveReply{Error: err.Error()})
		_, _ = io.Copy(io.Discard, in)
	}
	return nil
}

func (h Host) receiveVM(
	ctx context.Context, r receiveRequest, receipt store.Receipt, in io.Reader, out io.Writer,
) error {
	record := r.Offer.Record
	// An earlier attempt may have lost its supervisor.
	_, _ = h.trySettle(r.Name, func(*store.Move) bool { return true })
	has, base, err := h.checkOffer(r.Offer)
	if err != nil {
		return err
	}
	// This comes early to report a port in use before the image is copied.
	ports, err := supervisor.BindPorts(record.VM.Spec.Network.Publish)
	if err != nil {
		return err
	}
	ports.Close()
	err = cmp.Or(receipt.Create(), os.MkdirAll(receipt.Staging(), 0o700), wire.Write(out, has))
	if err == nil {
		err = store.ReceiveFiles(in, receipt.Staging())
	}
	var stream *net.UnixConn
	if err == nil {
		stream, err = h.createIncoming(ctx, r, receipt.Staging(), base)
	}
	if err != nil {
		return errors.Join(err, receipt.Remove())
	}
	defer stream.Close()
	_, _ = os.RemoveAll(receipt.Staging()), wire.Write(out, receiveReply{})
	// The supervisor decides from here on, and its end of the stream tells it when the source is gone.
	go func() {
		_, _ = io.Copy(stream, in)
		stream.Close()
	}()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	_, _ = io.Copy(out, stream)
	return nil
}

// checkOffer returns what this host has of a VM that it can take. base is its image, if that is here.
func (h Host) checkOffer(offer *moveOffer) (has receiveReply, base string, err error) {
	vm := offer.Record.VM
	if vm == nil {
		return has, "", errors.New("the offer has no VM")
	}
	if err := cmp.Or(checkDerived(vm), store.CheckNameFree(h.Home, vm.Name)); err != nil {
		return has, "", err
	}
	has.Volumes = map[string]string{}
	for name, offered := range offer.Volumes {
		volume, err := store.NamedVolume(h.Home, name)
		switch {
		case err != nil || volume.Missing():
		case offered.ReadOnly:
			has.Volumes[name], err = volume.Digest()
		default:
			err = fmt.Errorf("a volume named %q exists, which a migration never replaces: remove it there first", name)
		}
		if err != nil {
			return has, "", err
		}
	}
	if images, err := builder.OpenStore(h.Home); err == nil {
		image, err := images.Get(vm.Spec.Guest.RootDisk.Image)
		if err == nil && image.Digest == offer.BaseDigest {
			has.Base, base = true, image.Disk
		}
	}
	return has, base, nil
}

// createIncoming creates the VM from the staged files, and returns a stream to its supervisor.
func (h Host) createIncoming(ctx context.Context, r receiveRequest, staging, base string) (*net.UnixConn, error) {
	record := r.Offer.Record
	vm, was := record.VM, record.VM.Status
	vm.Status = v1.VirtualMachineStatus{
		StartTime: was.StartTime, RestartCount: was.RestartCount, LastRestartCause: was.LastRestartCause,
		Restore: was.Restore, Backup: was.Backup,
	}
	record.Move = &store.Move{ID: r.ID}
	for name := range r.Offer.Volumes {
		if volume, _ := store.NamedVolume(h.Home, name); volume.Missing() {
			record.Move.Volumes = append(record.Move.Volumes, name)
		}
	}
	dir, lock, err := store.CreateVM(h.Home, record, cmp.Or(base, store.VMDir(staging).Base()), r.Offer.BaseDigest)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	stream, theirs, err := sockets.UnixPair()
	if err == nil {
		defer theirs.Close()
		err = h.adoptStaged(dir, record.Move, r.Offer, staging)
	}
	if err == nil {
		err = h.launchIncoming(ctx, dir, lock, record, theirs)
	}
	if err != nil {
		return nil, errors.Join(err, dir.RemoveMoved(record.Move))
	}
	return stream, nil
}

// adoptStaged puts the staged files in their places, and creates blank volumes for those that the runners copy.
func (h Host) adoptStaged(dir store.VMDir, move *store.Move, offer *moveOffer, staging string) error {
	err := os.Rename(filepath.Join(staging, stagedFiles), dir.Files(""))
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	for _, name := range move.Volumes {
		volume, _ := store.NamedVolume(h.Home, name)
		if offered := offer.Volumes[name]; offered.ReadOnly {
			staged := store.Volume(filepath.Join(staging, stagedVolumes, name))
			err = errors.Join(err, os.MkdirAll(filepath.Dir(string(volume)), 0o700), staged.Rename(volume))
		} else {
			err = errors.Join(err, volume.Ensure(offered.Size))
		}
	}
	return errors.Join(err, dir.PinCopies(), atomicfile.SyncDir(string(dir)))
}

func (h Host) launchIncoming(
	ctx context.Context, dir store.VMDir, lock *os.File, record store.Record, source *os.File,
) error {
	launcher, err := h.prepareLaunch(ctx, record, io.Discard)
	if err != nil {
		return err
	}
	defer launcher.close()
	launcher.source = source
	return launcher.launch(dir, lock, record)
}
