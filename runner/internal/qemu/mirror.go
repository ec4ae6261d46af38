package qemu

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	mirrorJob  = "mirror"
	remoteNode = "remote-root"
)

type descriptor struct {
	Name string `json:"str"`
}

// ExportRootDisk serves the root disk, for writing, over NBD on a listening socket.
func (p *Process) ExportRootDisk(ctx context.Context, listener *os.File) error {
	if err := p.monitor.SendFile(ctx, "nbd", listener); err != nil {
		return err
	}
	type address struct {
		Type string     `json:"type"`
		Data descriptor `json:"data"`
	}
	if err := p.monitor.Call(ctx, "nbd-server-start", struct {
		Address address `json:"addr"`
	}{address{"fd", descriptor{"nbd"}}}, nil); err != nil {
		return err
	}
	return p.monitor.Call(ctx, "block-export-add", struct {
		Type     string `json:"type"`
		ID       string `json:"id"`
		Node     string `json:"node-name"`
		Writable bool   `json:"writable"`
	}{"nbd", "root-export", rootNode, true}, nil)
}

// StopExports ends ExportRootDisk.
func (p *Process) StopExports(ctx context.Context) error {
	return p.monitor.Call(ctx, "nbd-server-stop", nil, nil)
}

// StartMirror copies the root disk to the export at the other end of a socket: all of it, or
// only the overlay. From then on a write by the guest is done only when both sides have it.
func (p *Process) StartMirror(ctx context.Context, socket *os.File, full bool, bytesPerSecond units.Bytes) error {
	if err := p.monitor.SendFile(ctx, "nbd", socket); err != nil {
		return err
	}
	type server struct {
		Type string `json:"type"`
		descriptor
	}
	if err := p.monitor.Call(ctx, "blockdev-add", struct {
		Driver  string `json:"driver"`
		Node    string `json:"node-name"`
		Server  server `json:"server"`
		Export  string `json:"export"`
		Discard string `json:"discard"`
	}{"nbd", remoteNode, server{"fd", descriptor{"nbd"}}, rootNode, "unmap"}, nil); err != nil {
		return err
	}
	sync := "top"
	if full {
		sync = "full"
	}
	return p.monitor.Call(ctx, "blockdev-mirror", struct {
		Job    string      `json:"job-id"`
		Source string      `json:"device"`
		Target string      `json:"target"`
		Sync   string      `json:"sync"`
		Mode   string      `json:"copy-mode"`
		Speed  units.Bytes `json:"speed"`
		// The job must stay when it is over, so that its outcome can be asked for.
		AutoDismiss bool `json:"auto-dismiss"`
	}{mirrorJob, rootNode, remoteNode, sync, "write-blocking", bytesPerSecond, false}, nil)
}

// Mirror is the state of the root disk's copy.
type Mirror struct {
	Status string      `json:"status"`
	Copied units.Bytes `json:"current-progress"`
	Total  units.Bytes `json:"total-progress"`
	Error  string      `json:"error"`
}

// InStep reports whether both sides have the same data.
func (m Mirror) InStep() bool { return m.Status == "ready" }

// Over reports whether no copy is under way.
func (m Mirror) Over() bool { return m.Status == "" || m.Status == "concluded" }

// Mirror returns the state of the copy, which is the only job that a runner starts.
func (p *Process) Mirror(ctx context.Context) (Mirror, error) {
	var jobs []Mirror
	if err := p.monitor.Call(ctx, "query-jobs", nil, &jobs); err != nil || len(jobs) == 0 {
		return Mirror{}, err
	}
	return jobs[0], nil
}

// FinishMirror ends a copy that is in step, of a paused guest. If it returns nil, the
// target has every write.
func (p *Process) FinishMirror(ctx context.Context) error {
	m, err := p.endMirror(ctx, false)
	if err == nil && m.Error != "" {
		return errors.New(m.Error)
	}
	return err
}

// RemoveMirror undoes whatever part of StartMirror was done.
func (p *Process) RemoveMirror(ctx context.Context) error {
	_, err := p.endMirror(ctx, true)
	return errors.Join(
		unlessRefused(err),
		unlessRefused(p.monitor.Call(ctx, "job-dismiss", byID{mirrorJob}, nil)),
		unlessRefused(p.monitor.Call(ctx, "blockdev-del", struct {
			Node string `json:"node-name"`
		}{remoteNode}, nil)))
}

// endMirror relies on "cancel", without force, meaning "finish" to a job that is in step.
func (p *Process) endMirror(ctx context.Context, force bool) (m Mirror, err error) {
	err = p.monitor.Call(ctx, "block-job-cancel", struct {
		Job   string `json:"device"`
		Force bool   `json:"force"`
	}{mirrorJob, force}, nil)
	if err != nil && !force {
		return m, err
	}
	err = p.monitor.Await(ctx, 10*time.Millisecond, func() (bool, error) {
		m, err = p.Mirror(ctx)
		return m.Over(), err
	})
	return m, err
}

// unlessRefused drops QEMU's complaint that there was nothing to undo.
func unlessRefused(err error) error {
	if _, refused := errors.AsType[*qmp.Error](err); refused {
		return nil
	}
	return err
}
