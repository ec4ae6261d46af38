package app

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/gorilla/websocket"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/wire"
	"github.com/bellows-vm/bellows/runner/internal/guest"
	"github.com/bellows-vm/bellows/runner/internal/sshd"
)

const (
	execTimeout  = time.Minute
	pingInterval = 500 * time.Millisecond
)

func (s *server) exec(ctx context.Context, conn *websocket.Conn) error {
	var request guestapi.Exec
	if err := conn.ReadJSON(&request); err != nil {
		return err
	}
	if err := s.runner.OpenSession(ctx); err != nil {
		return err
	}
	opening, cancel := context.WithTimeoutCause(ctx, execTimeout,
		fmt.Errorf("the guest did not answer within %s", execTimeout))
	defer cancel()
	id := rand.Text()
	stream, reply, err := s.runner.Agent.Open(opening, guestapi.Request{Op: guestapi.OpExec, Exec: &request, ExecID: id})
	if refusal := reply.Error; refusal != nil {
		exit, _ := json.Marshal(guestapi.Exit{Code: max(refusal.ExitCode, 126), Message: refusal.Message})
		return runnerapi.ExecSender(conn).Send(guestapi.Exited, exit)
	} else if err != nil && ctx.Err() != nil {
		return s.disconnectReason()
	} else if err != nil {
		return err
	}
	defer stream.Close()
	go s.hangUpWhenGone(ctx, conn, id)
	go func() {
		// Closing the stream hangs the command up.
		defer stream.Close()
		for {
			if _, frame, err := conn.ReadMessage(); err != nil || wire.WriteFrame(stream, frame) != nil {
				return
			}
		}
	}()
	return s.relayOutput(stream, runnerapi.ExecSender(conn))
}

// hangUpWhenGone pings the client, since a disconnect goes unnoticed while its input is not being read.
func (s *server) hangUpWhenGone(ctx context.Context, conn *websocket.Conn, id string) {
	for backoff.Sleep(ctx, pingInterval) {
		if conn.WriteControl(websocket.PongMessage, nil, time.Time{}) != nil {
			break
		}
	}
	ctx, cancel := context.WithTimeout(s.done, execTimeout)
	defer cancel()
	_, _ = s.runner.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpHangUp, ExecID: id})
}

func (s *server) relayOutput(stream io.Reader, client *guestapi.ExecSender) error {
	for {
		frame, err := wire.ReadFrame(stream)
		if err != nil {
			return s.disconnectReason()
		}
		channel, data := guestapi.ExecFrame(frame).Split()
		if channel == guestapi.Exited {
			exit, err := guest.ParseExit(data)
			if err != nil {
				return err
			}
			data, _ = json.Marshal(exit)
		}
		if err := client.Send(channel, data); err != nil || channel == guestapi.Exited {
			return err
		}
	}
}

func (s *server) disconnectReason() error {
	// The guest disconnects a moment before the runner knows why.
	ctx, cancel := context.WithTimeout(s.done, time.Second)
	defer cancel()
	o, _ := s.runner.Observed.WaitFor(ctx, func(o runnerapi.Observed) bool {
		return o.Phase == runnerapi.Moved || o.Phase == runnerapi.Sleeping || o.Result != nil
	})
	switch {
	case o.Phase == runnerapi.Moved:
		return errors.New("the VM has migrated, which ends exec, SSH and console sessions")
	case o.Phase == runnerapi.Sleeping:
		return errors.New("the VM was suspended, which ends exec, SSH and console sessions")
	case o.Result != nil:
		return errors.New(o.Result.Message)
	default:
		return errors.New("the connection to the guest broke")
	}
}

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
	// With the pipe, the websocket stays open after SSH ends, so that the reason can be sent.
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
		return errors.New("the VM is not running here: its runner is in phase " + string(phase))
	default:
		return nil
	}
}

func (s *server) console(ctx context.Context, conn *websocket.Conn) error {
	if err := s.runner.OpenSession(ctx); err != nil {
		return err
	}
	output, input, err := s.runner.Console(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := s.until(ctx, runnerapi.Sleeping)
	defer cancel()
	stream := runnerapi.Bytes(conn)
	go func() {
		defer cancel()
		_, _ = io.Copy(input, stream)
	}()
	output.Follow(ctx, stream)
	if s.done.Err() != nil || s.runner.Observed.Get().Phase == runnerapi.Sleeping {
		return s.disconnectReason()
	}
	return nil
}

func (s *server) until(parent context.Context, phases ...runnerapi.Phase) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	s.runner.Observed.AfterFunc(ctx, func(o runnerapi.Observed) bool { return slices.Contains(phases, o.Phase) }, cancel)
	return ctx, cancel
}
