package sshd

import (
	"context"
	"fmt"
	"math"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/runner/internal/guest"
)

const (
	maxVariables = 256
	// lostExitCode is what ssh itself exits with when it loses a command.
	lostExitCode = 255
)

// session is one channel. Its requests, whose fields RFC 4254 gives, describe a command
// and then start it.
type session struct {
	agent   guest.Opener
	channel ssh.Channel
	exec    guestapi.Exec
	// command is nil until it runs.
	command *guest.Command
}

func (s *session) handle(ctx context.Context, request *ssh.Request) {
	var (
		text     struct{ Value string }
		variable struct{ Name, Value string }
		window   struct{ Columns, Rows, Width, Height uint32 }
		terminal struct {
			Name                         string
			Columns, Rows, Width, Height uint32
			Modes                        string
		}
	)
	is := func(kind string, fields any) bool {
		return request.Type == kind && (fields == nil || ssh.Unmarshal(request.Payload, fields) == nil)
	}
	accept := func() { _ = request.Reply(true, nil) }
	switch started := s.exec.Command != nil; {
	case !started && is("env", &variable) && len(s.exec.Env) < maxVariables && !strings.Contains(variable.Name, "="):
		s.exec.Env = append(s.exec.Env, variable.Name+"="+variable.Value)
		accept()
	case !started && s.exec.Terminal == nil && is("pty-req", &terminal):
		s.exec.Terminal = new(windowSize(terminal.Rows, terminal.Columns))
		if terminal.Name != "" {
			s.exec.Env = append(s.exec.Env, "TERM="+terminal.Name)
		}
		accept()
	case !started && is("shell", nil):
		accept()
		s.start(ctx, guestcmd.Login)
	case !started && is("exec", &text):
		accept()
		s.start(ctx, guestcmd.Login, text.Value)
	case !started && is("subsystem", &text) && text.Value == "sftp":
		accept()
		s.start(ctx, guestcmd.SFTP)
	case s.command != nil && is("window-change", &window):
		s.command.Resize(windowSize(window.Rows, window.Columns))
		accept()
	case s.command != nil && is("signal", &text):
		_ = request.Reply(s.command.Signal(ctx, text.Value) == nil, nil)
	case s.command != nil && is("eow@openssh.com", nil):
		s.command.CloseOutput()
	default:
		_ = request.Reply(false, nil)
	}
}

func windowSize(rows, columns uint32) guestapi.WindowSize {
	return guestapi.WindowSize{Rows: uint16(min(rows, math.MaxUint16)), Columns: uint16(min(columns, math.MaxUint16))}
}

// start runs one of the agent's subcommands until ctx ends. The request for it is accepted
// first, since a refusal has no room for the reason.
func (s *session) start(ctx context.Context, subcommand ...string) {
	s.exec.Command = guest.Argv(append([]string{guestcmd.Program}, subcommand...))
	s.exec.WholeOutput = s.exec.Terminal == nil
	command, err := guest.StartCommand(ctx, s.agent, s.exec)
	if err != nil {
		s.finish(guestapi.Exit{}, err)
		return
	}
	s.command = command
	go command.Feed(s.channel)
	go func() { s.finish(command.Wait(s.channel, s.channel.Stderr())) }()
}

func (s *session) finish(exit guestapi.Exit, err error) {
	if err != nil {
		exit = guestapi.Exit{Code: lostExitCode, Message: err.Error()}
	}
	if exit.Message != "" {
		fmt.Fprintf(s.channel.Stderr(), "bellows: %s\r\n", exit.Message)
	}
	_ = s.channel.CloseWrite()
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(exit.Code)}))
	s.channel.Close()
}
