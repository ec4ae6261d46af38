package sshd

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

// opened is a request that reached the agent, and the agent's end of its stream.
type opened struct {
	guestapi.Request
	stream net.Conn
}

type fakeAgent chan opened

func (a fakeAgent) Open(_ context.Context, r guestapi.Request) (net.Conn, guestapi.Reply, error) {
	near, far := net.Pipe()
	a <- opened{r, far}
	return near, guestapi.Reply{}, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func dial(t *testing.T, s Server, auth ...ssh.AuthMethod) (*ssh.Client, error) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() { _ = s.Serve(t.Context(), must(listener.Accept())) }()
	return ssh.Dial("tcp", listener.Addr().String(),
		&ssh.ClientConfig{User: "root", Auth: auth, HostKeyCallback: ssh.InsecureIgnoreHostKey()})
}

func TestOnlyTheSecretsKeyLogsIn(t *testing.T) {
	key := func(seed byte) ssh.Signer {
		return must(ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))))
	}
	s := Server{AuthorizedKeys: filepath.Join(t.TempDir(), "key")}
	if _, err := dial(t, s, ssh.PublicKeys(key(1))); err == nil {
		t.Error("a missing file let a key in")
	}
	if err := os.WriteFile(s.AuthorizedKeys, ssh.MarshalAuthorizedKey(key(1).PublicKey()), 0o400); err != nil {
		t.Fatal(err)
	}
	_, none := dial(t, s)
	_, other := dial(t, s, ssh.PublicKeys(key(2)))
	if _, right := dial(t, s, ssh.PublicKeys(key(1))); none == nil || other == nil || right != nil {
		t.Errorf("no key: %v; another: %v; the right one: %v", none, other, right)
	}
}

func TestATerminalSession(t *testing.T) {
	agent := make(fakeAgent, 1)
	session := must(must(dial(t, Server{Agent: agent})).NewSession())
	must(session.StdinPipe())
	if err := errors.Join(session.RequestPty("vt100", 24, 80, nil), session.Start("a \xff"),
		session.WindowChange(50, 1<<20)); err != nil {
		t.Fatal(err)
	}
	command := <-agent
	if e := command.Exec; e.User != "0" || string(e.Command[2]) != "a \xff" ||
		*e.Terminal != (guestapi.WindowSize{Rows: 24, Columns: 80}) || !slices.Contains(e.Env, "TERM=vt100") {
		t.Errorf("the agent got %+v", e)
	}
	if channel, size := guestapi.ExecFrame(must(wire.ReadFrame(command.stream))).Split(); channel != guestapi.Resize ||
		string(size) != `{"rows":50,"columns":65535}` {
		t.Errorf("a resize gave %s on channel %d", size, channel)
	}

	_ = session.Signal(ssh.SIGTERM)
	kill := <-agent
	_ = wire.WriteFrame(kill.stream, append([]byte{byte(guestapi.Exited)}, "{}"...))
	if got := string(bytes.Join(kill.Exec.Command[1:], []byte(" "))); got != guestcmd.Signal+" "+command.ExecID+" TERM" {
		t.Errorf("a signal ran %s", got)
	}
	session.Close()
	if got := <-agent; got.Op != guestapi.OpHangUp || got.ExecID != command.ExecID {
		t.Errorf("a client that left gave %+v", got.Request)
	}
}

func TestALostCommandIsNoSuccess(t *testing.T) {
	agent := make(fakeAgent, 1)
	go func() { (<-agent).stream.Close() }()
	output, err := must(must(dial(t, Server{Agent: agent})).NewSession()).CombinedOutput("true")
	if exit, _ := errors.AsType[*ssh.ExitError](err); exit == nil || exit.ExitStatus() != lostExitCode ||
		!strings.Contains(string(output), "connection to the guest broke") {
		t.Errorf("got %q: %v", output, err)
	}
}
