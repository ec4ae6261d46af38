package app

import (
	"context"
	"errors"
	"io"
	"net"
	"path/filepath"

	"github.com/gorilla/websocket"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/sshd"
)

const publicKeyFile = "ssh-publickey"

func (s *server) ssh(ctx context.Context, conn *websocket.Conn) error {
	return s.serveSSH(ctx, conn, "")
}

func (s *server) keyedSSH(ctx context.Context, conn *websocket.Conn) error {
	if s.sshDir == "" && s.runner.Machine.Get().SSH {
		return errors.New("this runner was given no SSH key")
	}
	return s.serveSSH(ctx, conn, filepath.Join(s.sshDir, publicKeyFile))
}

func (s *server) serveSSH(ctx context.Context, conn *websocket.Conn, authorizedKeys string) error {
	if err := sshRefusal(s.runner.Machine.Get(), s.runner.Observed.Get().Phase); err != nil {
		return err
	}
	if err := s.runner.OpenSession(ctx); err != nil {
		return err
	}
	ctx, cancel := s.until(ctx, runnerapi.Moved, runnerapi.Sleeping)
	defer cancel()
	// The pipe leaves the websocket open when SSH is done, for the reason to be sent.
	near, far := net.Pipe()
	stream := runnerapi.Bytes(conn)
	pump := func(to io.Writer, from io.Reader) {
		defer near.Close()
		_, _ = io.Copy(to, from)
	}
	go pump(near, stream)
	go pump(stream, near)
	err := sshd.Server{Agent: s.runner.Agent, AuthorizedKeys: authorizedKeys}.Serve(ctx, far)
	if ctx.Err() != nil {
		return s.disconnectReason()
	}
	return err
}

func sshRefusal(m runnerapi.Machine, phase runnerapi.Phase) error {
	switch {
	case phase != runnerapi.Waiting && !m.SSH:
		return errors.New("SSH is turned off for this VM, as its spec.enableSSH is false")
	case phase != runnerapi.Running && phase != runnerapi.Sleeping && phase != runnerapi.Stopping:
		return errors.New("the VM does not run here: its runner is in phase " + string(phase))
	default:
		return nil
	}
}
