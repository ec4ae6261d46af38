// Package sshd is an SSH server whose sessions are commands in the guest, so that an image needs no server of its own.
// It opens no port; the caller passes it connections.
package sshd

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/runner/internal/guest"
)

const (
	loginTimeout = time.Minute
	// OpenSSH's client reports that its output is closed only to a server with this prefix.
	version = "SSH-2.0-OpenSSH-compatible_Bellows"
)

// hostKey proves nothing: the client has already authenticated the runner through the transport.
var hostKey = sync.OnceValues(func() (ssh.Signer, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	return ssh.NewSignerFromKey(key)
})

// Server serves one guest.
type Server struct {
	Agent guest.Opener
	// AuthorizedKeys is the file of the keys that may log in. If empty, none is asked for.
	AuthorizedKeys string
}

// Serve returns when the client has gone or ctx ends. Its commands are then hung up.
func (s Server) Serve(ctx context.Context, conn net.Conn) error {
	key, err := hostKey()
	if err != nil {
		return err
	}
	config := &ssh.ServerConfig{
		ServerVersion: version, NoClientAuth: s.AuthorizedKeys == "", PublicKeyCallback: s.checkKey,
	}
	config.AddHostKey(key)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	slow := time.AfterFunc(loginTimeout, cancel)
	client, channels, requests, err := ssh.NewServerConn(conn, config)
	slow.Stop()
	if err != nil {
		return fmt.Errorf("log in: %w", err)
	}
	go ssh.DiscardRequests(requests)
	user := client.User()
	if user == "root" {
		// An image need not have /etc/passwd.
		user = "0"
	}
	for offer := range channels {
		go s.open(ctx, offer, user)
	}
	return nil
}

func (s Server) checkKey(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
	rest, err := os.ReadFile(s.AuthorizedKeys)
	for err == nil {
		var key ssh.PublicKey
		key, _, _, rest, err = ssh.ParseAuthorizedKey(rest)
		if err == nil && bytes.Equal(key.Marshal(), offered.Marshal()) {
			return &ssh.Permissions{}, nil
		}
	}
	return nil, errors.New("that key may not log in")
}

func (s Server) open(ctx context.Context, offer ssh.NewChannel, user string) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	if kind := offer.ChannelType(); kind == "direct-tcpip" {
		s.forward(ctx, offer, user)
		return
	} else if kind != "session" {
		_ = offer.Reject(ssh.UnknownChannelType, "only sessions and local TCP forwarding are served")
		return
	}
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	session := &session{agent: s.Agent, channel: channel, exec: guestapi.Exec{User: user}}
	for request := range requests {
		session.handle(ctx, request)
	}
}

const (
	maxVariables = 256
	// lostExitCode is what ssh itself exits with when it loses a command.
	lostExitCode = 255
)

// session is one channel. Its requests, whose fields RFC 4254 gives, describe a command and then start it.
type session struct {
	agent   guest.Opener
	channel ssh.Channel
	exec    guestapi.Exec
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

// start runs one of the agent's subcommands until ctx ends. The caller has accepted the request already, since a
// rejection cannot carry a reason.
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

// forward connects from inside the guest, so a client reaches only what the guest can. It accepts the channel only
// after that, since rejecting it is the only way to say that nothing is listening.
func (s Server) forward(ctx context.Context, request ssh.NewChannel, user string) {
	var to struct {
		Host       string
		Port       uint32
		Origin     string
		OriginPort uint32
	}
	err := ssh.Unmarshal(request.ExtraData(), &to)
	var command *guest.Command
	if err == nil {
		argv := []string{guestcmd.Program, guestcmd.Connect,
			net.JoinHostPort(hostFor(to.Origin, to.Host), strconv.Itoa(int(to.Port)))}
		command, err = guest.StartCommand(ctx, s.Agent, guestapi.Exec{User: user, Command: guest.Argv(argv)})
	}
	if err != nil {
		_ = request.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	var why guest.Output
	output, fromGuest := io.Pipe()
	defer output.Close()
	go func() {
		_, err := command.Wait(fromGuest, &why)
		fromGuest.CloseWithError(err)
	}()
	if _, err := io.ReadFull(output, make([]byte, len(guestcmd.Connected))); err != nil {
		_ = request.Reject(ssh.ConnectionFailed, cmp.Or(why.String(), err.Error()))
		return
	}
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	go command.Feed(channel)
	go func() {
		_, _ = io.Copy(channel, output)
		_ = channel.CloseWrite()
		channel.Close()
	}()
	ssh.DiscardRequests(requests)
}

// hostFor keeps a remote client, such as ssh -g lets in, away from the guest's loopback, which servers trust. An empty
// origin is the SSH client itself.
func hostFor(origin, host string) string {
	if origin != "" && !isLocal(origin) && isLocal(host) {
		return guestcmd.GuestAddress.Addr().String()
	}
	return host
}

func isLocal(host string) bool {
	address, err := netip.ParseAddr(host)
	if err == nil {
		address = address.WithZone("").Unmap()
		return address.IsLoopback() || address.IsUnspecified()
	}
	name := strings.TrimSuffix(strings.ToLower(host), ".")
	return name == "" || name == "localhost" || name == "ip6-localhost" || name == "ip6-loopback" ||
		strings.HasSuffix(name, ".localhost")
}
