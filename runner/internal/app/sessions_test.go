package app

import (
	"context"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/internal/sshproxy"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/vm"
)

func TestTheProxyGivesTheReasonForARefusal(t *testing.T) {
	runner, socket := vm.New(vm.Options{Log: zap.NewNop()}), filepath.Join(t.TempDir(), "s")
	listener, err := sockets.ListenUnix(socket)
	if err != nil {
		t.Fatal(err)
	}
	s := newServer(runner, "")
	defer s.Close()
	s.Serve(listener)
	dial := func(ctx context.Context) (net.Conn, error) { return sockets.DialUnix(ctx, socket) }
	for _, c := range []struct {
		ssh        bool
		phase      runnerapi.Phase
		path, want string
	}{
		{false, runnerapi.Running, sshproxy.Path, "enableSSH is false"},
		{false, runnerapi.Running, sshproxy.KeyedPath, "enableSSH is false"},
		{true, runnerapi.Running, sshproxy.KeyedPath, "no SSH key"},
		{true, runnerapi.Receiving, sshproxy.Path, "is not running here"},
	} {
		runner.Machine.Set(runnerapi.Machine{SSH: c.ssh})
		runner.Observed.Set(runnerapi.Observed{Phase: c.phase})
		in, client := io.Pipe()
		if err := sshproxy.Proxy(t.Context(), dial, c.path, in, io.Discard); err == nil ||
			!strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
		client.Close()
	}
}
