package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/nbd"
)

// View is a disk as it was at one instant, while the guest goes on writing to it. A copy-before-write filter between
// the device and the disk saves each block to Scratch before the guest first overwrites it. If that fails, the view
// breaks and the guest's write succeeds.
//
// Call PrepareViews, StartViews while the guest is paused, ExportViews, ReadView for each disk, and always RemoveViews.
type View struct {
	// Disk is the disk's node name.
	Disk    string
	Scratch *os.File

	// PrepareViews sets the rest.
	Size units.Bytes
	// Data estimates how much of the disk is not holes.
	Data       units.Bytes
	device     string
	scratchSet int
	// conn stays open until QEMU has closed its end. With an I/O thread, QEMU 7.2 aborts if the client closes first.
	conn net.Conn
}

const (
	viewSocket = "views.sock"
	// cancelTimeout is how long a cancelled read waits for the replies to its open requests.
	cancelTimeout = 10 * time.Second
)

func (v View) filterNode() string { return "filter-" + v.Disk }
func (v View) viewNode() string   { return "view-" + v.Disk }

type imageInfo struct {
	Size      units.Bytes `json:"virtual-size"`
	Allocated units.Bytes `json:"actual-size"`
	Backing   *imageInfo  `json:"backing-image"`
}

func (i imageInfo) data() units.Bytes {
	if i.Backing != nil {
		return min(i.Size, i.Allocated+i.Backing.data())
	}
	return min(i.Size, cmp.Or(i.Allocated, i.Size))
}

// PrepareViews does all that it can before the pause. The disks must not grow until RemoveViews.
func (p *Process) PrepareViews(ctx context.Context, views []View) error {
	type blockDevice struct {
		Path     string `json:"qdev"`
		Inserted struct {
			Node  string    `json:"node-name"`
			Image imageInfo `json:"image"`
		} `json:"inserted"`
	}
	var devices []blockDevice
	if err := p.monitor.Call(ctx, "query-block", nil, &devices); err != nil {
		return err
	}
	for i := range views {
		v := &views[i]
		at := slices.IndexFunc(devices, func(d blockDevice) bool { return d.Inserted.Node == v.Disk })
		if at < 0 {
			return fmt.Errorf("QEMU has no drive %s", v.Disk)
		}
		image := devices[at].Inserted.Image
		v.Size, v.Data = image.Size, image.data()
		if err := p.addScratch(ctx, v); err != nil {
			return err
		}
		v.device = devices[at].Path
	}
	return nil
}

func (p *Process) addScratch(ctx context.Context, v *View) error {
	if err := v.Scratch.Truncate(int64(v.Size)); err != nil {
		return err
	}
	// A cancelled call would leave a descriptor in QEMU that nothing knows of.
	ctx = context.WithoutCancel(ctx)
	var set struct {
		ID int `json:"fdset-id"`
	}
	err := p.monitor.CallWithFile(ctx, "add-fd", object{}, v.Scratch, &set)
	v.scratchSet = set.ID
	return err
}

// StartViews fixes the instant that the views show.
func (p *Process) StartViews(ctx context.Context, views []View) error {
	// Saving the guest's memory deactivates every block node, and fails if a filter is there already. So the scratch file
	// is opened only now. From QEMU 10 on, the disks must be activated first.
	if Major(p.version) >= 10 {
		if err := p.monitor.Call(ctx, "blockdev-set-active", object{"active": true}, nil); err != nil {
			return err
		}
	}
	for _, v := range views {
		scratch := object{
			"driver": "file", "filename": "/dev/fdset/" + strconv.Itoa(v.scratchSet), "locking": "off",
			"cache": object{"no-flush": true}, "discard": "unmap", "detect-zeroes": "unmap",
		}
		err := p.monitor.Call(ctx, "blockdev-add", object{
			"driver": "copy-before-write", "node-name": v.filterNode(), "file": v.Disk, "target": scratch,
			"on-cbw-error": "break-snapshot", "discard": "unmap",
		}, nil)
		if err == nil {
			err = p.setDrive(ctx, v.device, v.filterNode())
		}
		if err == nil {
			view := object{"driver": "snapshot-access", "node-name": v.viewNode(), "file": v.filterNode()}
			err = p.monitor.Call(ctx, "blockdev-add", view, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Process) setDrive(ctx context.Context, device, node string) error {
	return p.monitor.Call(ctx, "qom-set", object{"path": device, "property": "drive", "value": node}, nil)
}

// resetDrive asks first, because QEMU aborts if a device is given the node that it has.
func (p *Process) resetDrive(ctx context.Context, v View) error {
	var node string
	err := p.monitor.Call(ctx, "qom-get", object{"path": v.device, "property": "drive"}, &node)
	if err != nil || node == v.Disk {
		return err
	}
	return p.setDrive(ctx, v.device, v.Disk)
}

// ExportViews makes the views readable. The guest must have been continued since StartViews.
func (p *Process) ExportViews(ctx context.Context, views []View) error {
	var nodes []string
	for _, v := range views {
		nodes = append(nodes, v.viewNode())
	}
	listener, err := sockets.ListenUnix(filepath.Join(p.dir, viewSocket))
	if err != nil {
		return err
	}
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return err
	}
	defer file.Close()
	options := object{}
	if p.hasIOThread {
		// Otherwise QEMU 7.2 moves the disks between threads when the guest is paused, and aborts if one is being read.
		options = object{"iothread": ioThread, "fixed-iothread": true}
	}
	return p.export(ctx, file, nodes, options)
}

// ReadView yields a view's content, once.
func (p *Process) ReadView(ctx context.Context, v *View) snapstore.Extents {
	return func(yield func(snapstore.Extent, error) bool) {
		conn, err := sockets.DialUnix(ctx, filepath.Join(p.dir, viewSocket))
		if err != nil {
			yield(snapstore.Extent{}, err)
			return
		}
		v.conn = conn
		defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now().Add(cancelTimeout)) })()
		view := nbd.View{Name: v.viewNode(), Size: int64(v.Size), Saved: v.Scratch}
		// Exporting the base too, for its holes, makes QEMU 7.2 abort when the exports are removed.
		if base, err := os.Open(p.rawBases[v.Disk]); err == nil {
			defer base.Close()
			view.Base = base
		}
		nbd.Read(ctx, conn, view)(yield)
	}
}

// RemoveViews undoes whatever part of the other calls was done.
func (p *Process) RemoveViews(ctx context.Context, views []View) error {
	_ = os.Remove(filepath.Join(p.dir, viewSocket))
	remove := func(node string) error {
		return unlessRefused(p.monitor.Call(ctx, "blockdev-del", object{"node-name": node}, nil))
	}
	err := unlessRefused(p.StopExports(ctx))
	for _, v := range views {
		if v.conn != nil {
			v.conn.Close()
		}
		if v.device != "" {
			err = errors.Join(err, remove(v.viewNode()), p.resetDrive(ctx, v), remove(v.filterNode()),
				p.monitor.Call(ctx, "remove-fd", object{"fdset-id": v.scratchSet}, nil))
		}
	}
	return err
}
