package sockets_test

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/bellows-vm/bellows/internal/sockets"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pair(t *testing.T) (near, far *net.TCPConn) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	near, far = must(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn), must(listener.Accept()).(*net.TCPConn)
	t.Cleanup(func() {
		near.Close()
		far.Close()
	})
	return near, far
}

// joined returns the two ends of a relayed connection.
func joined(ctx context.Context, t *testing.T) (client, server *net.TCPConn) {
	client, a := pair(t)
	b, server := pair(t)
	go sockets.Join(ctx, a, b)
	return client, server
}

func wantReset(t *testing.T, conn net.Conn, data string) {
	t.Helper()
	got, err := io.ReadAll(conn)
	if string(got) != data || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("read %q and %v, want %q and a reset", got, err, data)
	}
}

func TestAResetIsPassedOnEitherWay(t *testing.T) {
	for _, fromClient := range []bool{false, true} {
		to, from := joined(t.Context(), t)
		if fromClient {
			to, from = from, to
		}
		must(io.WriteString(from, "partial"))
		_ = from.SetLinger(0)
		from.Close()
		wantReset(t, to, "partial")
	}
}

// The kernel reports a reset once. If a write hears of it, a read sees a clean end.
func TestAResetIsPassedOnToAPeerThatIsWriting(t *testing.T) {
	for range 200 {
		client, server := joined(t.Context(), t)
		failed := make(chan error)
		go func() {
			var err error
			for chunk := make([]byte, 1024); err == nil; {
				_, err = client.Write(chunk)
			}
			failed <- err
		}()
		must(io.ReadFull(server, make([]byte, 4096)))
		_ = server.SetLinger(0)
		server.Close()
		_, readErr := io.ReadAll(client)
		// A reset that follows a clean end is EPIPE.
		err := errors.Join(readErr, <-failed)
		if !errors.Is(err, syscall.ECONNRESET) {
			t.Fatalf("the client saw a clean end, and then %v", err)
		}
	}
}

func TestARelayThatIsCancelledResets(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client, server := joined(ctx, t)
	cancel()
	wantReset(t, client, "")
	wantReset(t, server, "")
}

func TestACleanEndLosesNothing(t *testing.T) {
	const size = 32 << 20
	client, server := joined(t.Context(), t)
	_ = client.CloseWrite()
	go func() {
		must(io.ReadAll(server))
		must(server.Write(make([]byte, size)))
		server.Close()
	}()
	n, err := io.Copy(io.Discard, client)
	if n != size || err != nil {
		t.Errorf("read %d bytes and %v", n, err)
	}
}
