package qemu

import (
	"context"
	"net"
	"time"

	"github.com/bellows-vm/bellows/proto/units"
)

// CanPreempt is false for the machine of QEMU 7.2, whose two connections can be taken for each other.
func (h Hardware) CanPreempt() bool { return h.MachineType != "pc-q35-7.2" }

// SendForPostCopy is SendState for a migration that may end in post-copy or, with resume, for one
// at MigrationPostCopyPaused. QEMU connects to the listener, in an order that the target's must see too.
func (p *Process) SendForPostCopy(ctx context.Context, resume bool) (net.Listener, error) {
	s, err := p.sockets(ctx)
	if err != nil {
		return nil, err
	}
	listener, err := s.listen()
	if err != nil {
		return nil, err
	}
	p.passes.Set(passCounter{})
	err = p.monitor.Call(ctx, "migrate", address{s.uri, resume}, nil)
	if err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// ReceiveForPostCopy waits for what SendForPostCopy writes, on connections from DialPostCopy.
func (p *Process) ReceiveForPostCopy(ctx context.Context) error {
	s, err := p.sockets(ctx)
	if err != nil {
		return err
	}
	return p.monitor.Call(ctx, "migrate-incoming", address{URI: s.uri}, nil)
}

// RecoverPostCopy has a target at MigrationPostCopyPaused wait for new connections.
func (p *Process) RecoverPostCopy(ctx context.Context) error {
	s := p.socketDir.Load()
	if s == nil {
		return net.ErrClosed
	}
	return p.monitor.CallOutOfBand(ctx, "migrate-recover", address{URI: s.uri})
}

// DialPostCopy connects to a target that waits.
func (p *Process) DialPostCopy(ctx context.Context) (net.Conn, error) {
	s := p.socketDir.Load()
	if s == nil {
		return nil, net.ErrClosed
	}
	return s.dial(ctx)
}

// StartPostCopy makes a source pause soon, at MigrationPreSwitchover, whatever memory is
// left. After ContinueMigration it can then never run the guest again.
func (p *Process) StartPostCopy(ctx context.Context) error {
	return p.monitor.Call(ctx, "migrate-start-postcopy", nil, nil)
}

// DirtyRate takes a second to estimate how many bytes of memory the guest changes in one. It
// compares a sample of pages, so it leaves alone the tracking that a migration depends on.
func (p *Process) DirtyRate(ctx context.Context) (units.Bytes, error) {
	var result struct {
		Status string      `json:"status"`
		MiB    units.Bytes `json:"dirty-rate"`
	}
	query := func() error { return p.monitor.Call(ctx, "query-dirty-rate", nil, &result) }
	// A migration that was cancelled may have left its sample running.
	err := query()
	if err == nil && result.Status != "measuring" {
		err = p.monitor.Call(ctx, "calc-dirty-rate", struct {
			Seconds int `json:"calc-time"`
		}{1}, nil)
	}
	if err == nil {
		err = p.Await(ctx, 100*time.Millisecond, func() (bool, error) {
			err := query()
			return result.Status == "measured", err
		})
	}
	return result.MiB * units.MiB, err
}
