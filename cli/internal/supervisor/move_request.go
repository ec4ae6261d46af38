package supervisor

import (
	"context"
	"fmt"
	"iter"
	"net"
	"net/http"
	"os"

	"github.com/hashicorp/yamux"

	"github.com/bellows-vm/bellows/cli/internal/hostnet"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/sockets"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// MoveRequest asks for a migration to another host, whose supervisor is waiting.
type MoveRequest struct {
	Migration *v1.VirtualMachineMigration `json:"migration"`
	Move      store.Move                  `json:"move"`
	// Generation is that of the VM whose spec the target has.
	Generation int64 `json:"generation"`
}

// Move is Migrate to the supervisor at the other end of a stream.
func (c Client) Move(ctx context.Context, r MoveRequest, to *os.File) iter.Seq2[*v1.VirtualMachineMigration, error] {
	return func(yield func(*v1.VirtualMachineMigration, error) bool) {
		// HTTP cannot carry a file descriptor, so the supervisor fetches it.
		path := c.Dir.MoveSocket(r.Move.ID)
		listener, err := sockets.ListenUnix(path)
		if err != nil {
			yield(nil, err)
			return
		}
		defer os.Remove(path)
		defer listener.Close()
		go sockets.Accept(listener, func(conn net.Conn) {
			_ = sockets.SendFile(conn.(*net.UnixConn), []byte{0}, to)
			conn.Close()
			to.Close()
		})
		stream[v1.VirtualMachineMigration](ctx, c, movePath, r)(yield)
	}
}

// outgoing is the part of a migration that only a move has.
type outgoing struct {
	MoveRequest
	peer[sourceState, targetState]
	// These are set when the migration leaves the queue.
	relay    hostnet.Relay
	listener *net.TCPListener
	switched bool
}

func (s *supervisor) handleMove(w http.ResponseWriter, r *http.Request) {
	out := &outgoing{}
	if !decode(w, r, &out.MoveRequest) {
		return
	}
	if err := s.fetchStream(r.Context(), out); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	m := &migration{outgoing: out}
	queued := s.serveMigration(w, r, m, out.Migration)
	if !queued {
		out.cancel(true)
	}
}

// cancel ends a move that has certainly not happened. The target has removed its copy when it closes the channel, so
// the next attempt finds the name free.
func (o *outgoing) cancel(settled bool) {
	o.local.Update(func(s *sourceState) { s.Abort, s.Settled = true, settled })
	o.awaitLoss()
	o.session.Close()
}

func (s *supervisor) fetchStream(ctx context.Context, out *outgoing) error {
	conn, err := sockets.DialUnix(ctx, s.Dir.MoveSocket(out.Move.ID))
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := sockets.ReceiveFile(conn.(*net.UnixConn), make([]byte, 1))
	if err != nil {
		return err
	}
	if err := out.connect(stream, yamux.Client); err != nil {
		return err
	}
	control, err := out.open(controlChannel)
	if err != nil {
		out.session.Close()
		return fmt.Errorf("the connection between the hosts was closed: %w", err)
	}
	go out.exchange(control, s.notify)
	return nil
}
