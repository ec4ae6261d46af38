package server

import (
	"context"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/sshlink"
	"github.com/bellows-vm/bellows/internal/unixsock"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/vm"
)

func TestTheProxyGivesTheReasonForARefusal(t *testing.T) {
	runner, socket := vm.New(vm.Options{Log: zap.NewNop()}), filepath.Join(t.TempDir(), "s")
	listener, err := unixsock.Listen(socket)
	if err != nil {
		t.Fatal(err)
	}
	s := New(runner, "")
	defer s.Close()
	s.Serve(listener)
	dial := func(ctx context.Context) (net.Conn, error) { return unixsock.Dial(ctx, socket) }
	for _, c := range []struct {
		ssh        bool
		phase      runnerapi.Phase
		path, want string
	}{
		{false, runnerapi.Running, sshlink.Path, "enableSSH is false"},
		{false, runnerapi.Running, sshlink.KeyedPath, "enableSSH is false"},
		{true, runnerapi.Running, sshlink.KeyedPath, "no SSH key"},
		{true, runnerapi.Receiving, sshlink.Path, "does not run here"},
	} {
		runner.Machine.Set(runnerapi.Machine{SSH: c.ssh})
		runner.Observed.Set(runnerapi.Observed{Phase: c.phase})
		in, client := io.Pipe()
		if err := sshlink.Proxy(t.Context(), dial, c.path, in, io.Discard); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
		client.Close()
	}
}
