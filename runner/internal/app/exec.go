package app

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gorilla/websocket"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/wire"
	"github.com/bellows-vm/bellows/runner/internal/guest"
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

// hangUpWhenGone notices, by writing, a client that has gone while its input is not being read.
func (s *server) hangUpWhenGone(ctx context.Context, conn *websocket.Conn, id string) {
	for gone := false; !gone; {
		select {
		case <-ctx.Done():
			gone = true
		case <-time.After(pingInterval):
			gone = conn.WriteControl(websocket.PongMessage, nil, time.Time{}) != nil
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
			return client.Send(channel, data)
		}
		if err := client.Send(channel, data); err != nil {
			return err
		}
	}
}

// disconnectReason explains a session that was cut off.
func (s *server) disconnectReason() error {
	// The guest goes a moment before the runner knows why.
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
