package qemu

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"time"

	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/proto/units"
)

// Each disk's mirror has a job, and a block node for the target's export.
func mirrorJob(disk string) string  { return "mirror-" + disk }
func remoteNode(disk string) string { return "remote-" + disk }

// ExportDisks serves disks, for writing, over NBD on a listening socket.
func (p *Process) ExportDisks(ctx context.Context, listener *os.File, disks []string) error {
	return p.export(ctx, listener, disks, object{"writable": true})
}

func (p *Process) export(ctx context.Context, listener *os.File, disks []string, options object) error {
	if err := p.monitor.SendFile(ctx, "nbd", listener); err != nil {
		return err
	}
	addr := object{"type": "fd", "data": object{"str": "nbd"}}
	if err := p.monitor.Call(ctx, "nbd-server-start", object{"addr": addr}, nil); err != nil {
		return err
	}
	for _, disk := range disks {
		export := object{"type": "nbd", "id": "export-" + disk, "node-name": disk}
		maps.Copy(export, options)
		if err := p.monitor.Call(ctx, "block-export-add", export, nil); err != nil {
			return err
		}
	}
	return nil
}

// StopExports ends ExportDisks.
func (p *Process) StopExports(ctx context.Context) error {
	return p.monitor.Call(ctx, "nbd-server-stop", nil, nil)
}

// StartMirror copies a disk to its export at the other end of a socket. From then on a write by the guest completes
// only when both sides have it. full includes the root disk's base. A raw disk has none and is copied whole, holes
// included, so full would only make QEMU zero the target first.
func (p *Process) StartMirror(ctx context.Context, disk string, socket *os.File, full bool, speed units.Bytes) error {
	p.mirrored = append(p.mirrored, disk)
	if err := p.monitor.SendFile(ctx, "nbd", socket); err != nil {
		return err
	}
	remote := object{"driver": "nbd", "server": object{"type": "fd", "str": "nbd"}, "export": disk}
	if disk != RootDisk {
		// A mirror needs equal sizes, and the target's volume may be larger. A device has zeros in place of holes.
		size, err := p.driveSize(ctx, disk)
		if err != nil {
			return err
		}
		remote = object{"driver": "raw", "size": size, "file": remote, "detect-zeroes": "unmap"}
	}
	remote["node-name"], remote["discard"] = remoteNode(disk), "unmap"
	if err := p.monitor.Call(ctx, "blockdev-add", remote, nil); err != nil {
		return err
	}
	sync := "top"
	if full {
		sync = "full"
	}
	return p.monitor.Call(ctx, "blockdev-mirror", object{
		"job-id": mirrorJob(disk), "device": disk, "target": remoteNode(disk),
		"sync": sync, "copy-mode": "write-blocking", "speed": speed,
		// The job must remain after it ends, so that its result can be queried. It must not end by
		// itself either: see RemoveMirror.
		"auto-dismiss": false, "on-target-error": "stop",
	}, nil)
}

// Mirror is the combined state of the mirrors of all disks.
type Mirror struct {
	Copied, Total units.Bytes
	// Synced: both sides have the same data. AnyDone: some mirror has ended or failed. AllDone: all have ended.
	Synced, AnyDone, AllDone bool
	Error                    string
}

// Mirror queries the mirrors, which are the only block jobs that a runner starts.
func (p *Process) Mirror(ctx context.Context) (Mirror, error) {
	var jobs []struct {
		Status string      `json:"status"`
		Copied units.Bytes `json:"offset"`
		Total  units.Bytes `json:"len"`
		Error  string      `json:"error"`
		IO     string      `json:"io-status"`
	}
	err := p.monitor.Call(ctx, "query-block-jobs", nil, &jobs)
	m := Mirror{Synced: len(jobs) > 0, AnyDone: len(jobs) == 0, AllDone: true}
	for _, j := range jobs {
		over := j.Status == "concluded"
		failure := cmp.Or(j.Error,
			map[string]string{"failed": "a write to the target has failed", "nospace": "the target's storage is full"}[j.IO])
		m = Mirror{
			Copied: m.Copied + j.Copied, Total: m.Total + j.Total, Error: cmp.Or(m.Error, failure),
			Synced: m.Synced && j.Status == "ready", AnyDone: m.AnyDone || over || failure != "", AllDone: m.AllDone && over,
		}
	}
	return m, err
}

// FinishMirror completes the synced mirrors of a paused guest. If it returns nil, the target has every write.
func (p *Process) FinishMirror(ctx context.Context) error {
	m, err := p.endMirror(ctx, false)
	if err == nil && m.Error != "" {
		return errors.New(m.Error)
	}
	return err
}

// RemoveMirror undoes whatever part of each StartMirror was done, for a running guest. It pauses the guest meanwhile: a
// mirror frees its bitmap before it waits for the writes in flight, and those would corrupt QEMU's heap.
func (p *Process) RemoveMirror(ctx context.Context) error {
	m, err := p.Mirror(ctx)
	if err == nil && !m.AllDone {
		err = p.Pause(ctx)
		if err == nil {
			_, err = p.endMirror(ctx, true)
		}
		err = errors.Join(unlessRefused(err), p.AwaitRunning(ctx))
	}
	for _, disk := range p.mirrored {
		err = errors.Join(err,
			unlessRefused(p.monitor.Call(ctx, "job-dismiss", object{"id": mirrorJob(disk)}, nil)),
			unlessRefused(p.monitor.Call(ctx, "blockdev-del", object{"node-name": remoteNode(disk)}, nil)))
	}
	if err == nil {
		p.mirrored = nil
	}
	return err
}

// endMirror relies on a cancel without force completing a job that is synced.
func (p *Process) endMirror(ctx context.Context, force bool) (m Mirror, err error) {
	for _, disk := range p.mirrored {
		err = p.monitor.Call(ctx, "block-job-cancel", object{"device": mirrorJob(disk), "force": force}, nil)
		if err != nil && !force {
			return m, err
		}
	}
	err = p.monitor.Await(ctx, 10*time.Millisecond, func() (bool, error) {
		m, err = p.Mirror(ctx)
		return m.AllDone || !force && m.Error != "", err
	})
	return m, err
}

// unlessRefused ignores QEMU's error that there was nothing to undo.
func unlessRefused(err error) error {
	if _, refused := errors.AsType[*qmp.Error](err); refused {
		return nil
	}
	return err
}
