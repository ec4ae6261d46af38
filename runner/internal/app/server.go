package app

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/bellows-vm/bellows/internal/metric"
	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/internal/sshproxy"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/metrics"
	"github.com/bellows-vm/bellows/runner/internal/vm"
)

// closeTimeout bounds the wait for clients to hear that the runner is done.
const closeTimeout = 2 * time.Second

// server serves one runner.
type server struct {
	runner  *vm.Runner
	sshDir  string
	http    http.Server
	metrics http.Handler
	done    context.Context
	finish  context.CancelFunc
	clients sync.RWMutex
}

// newServer returns a server that does not listen yet. sshDir has the key that may log in, if there is one.
func newServer(runner *vm.Runner, sshDir string) *server {
	s := &server{runner: runner, sshDir: sshDir}
	s.metrics = metrics.Handler(runner.Events, s.metricsState)
	s.done, s.finish = context.WithCancel(context.Background())
	mux := http.NewServeMux()
	mux.Handle("GET "+runnerapi.ControlPath, s.endpoint(s.control))
	mux.Handle("GET "+runnerapi.ExecPath, s.endpoint(s.exec))
	mux.Handle("GET "+runnerapi.ConsolePath, s.endpoint(s.console))
	mux.Handle("GET "+sshproxy.Path, s.endpoint(s.ssh))
	mux.Handle("GET "+sshproxy.KeyedPath, s.endpoint(s.keyedSSH))
	mux.Handle("GET "+runnerapi.ExplainPath, s.endpoint(func(ctx context.Context, conn *websocket.Conn) error {
		return conn.WriteJSON(runner.Explain(ctx))
	}))
	mux.Handle("GET "+runnerapi.LiveStatsPath, s.endpoint(s.liveStats))
	mux.Handle("GET "+metric.Path, s.metrics)
	s.http = http.Server{Handler: mux, ReadHeaderTimeout: headerTimeout, ErrorLog: discardLog}
	s.http.ConnState = func(conn net.Conn, state http.ConnState) {
		// A request is read only from a client whose certificate was good.
		if state == http.StateActive {
			sockets.MarkAuthenticated(conn)
		}
	}
	return s
}

// Serve serves a listener in the background. Whoever can connect to it controls the VM.
func (s *server) Serve(l net.Listener) {
	go s.http.Serve(l) //nolint:errcheck // It ends with Close.
}

// Close sends each client the last state, and stops.
func (s *server) Close() {
	s.finish()
	s.http.Close()
	gone := make(chan struct{})
	go func() {
		s.clients.Lock()
		defer s.clients.Unlock()
		close(gone)
	}()
	select {
	case <-gone:
	case <-time.After(closeTimeout):
	}
}

// endpoint closes the websocket with the handler's error as the reason. The handler's
// context ends with the runner.
func (s *server) endpoint(handle func(context.Context, *websocket.Conn) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.clients.RLock()
		defer s.clients.RUnlock()
		conn, err := runnerapi.Accept(w, r)
		if err != nil {
			return
		}
		ctx, cancel := context.WithCancel(s.done)
		defer cancel()
		runnerapi.Close(conn, handle(ctx, conn))
	}
}

func (s *server) control(ctx context.Context, conn *websocket.Conn) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() {
		for {
			var d runnerapi.Desired
			err := conn.ReadJSON(&d)
			if err == nil {
				err = s.runner.SetDesired(d)
			}
			if err != nil {
				fail(err)
				return
			}
		}
	}()
	for o := range s.runner.Observed.Follow(ctx) {
		if err := conn.WriteJSON(o); err != nil {
			return err
		}
	}
	if s.done.Err() != nil {
		return conn.WriteJSON(s.runner.Observed.Get())
	}
	return context.Cause(ctx)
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

// until returns a context that also ends when the runner is in one of those phases.
func (s *server) until(parent context.Context, phases ...runnerapi.Phase) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	go func() {
		defer cancel()
		_, _ = s.runner.Observed.WaitFor(ctx, func(o runnerapi.Observed) bool { return slices.Contains(phases, o.Phase) })
	}()
	return ctx, cancel
}
