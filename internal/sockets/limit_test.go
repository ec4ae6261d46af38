package sockets_test

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/bellows-vm/bellows/internal/sockets"
)

func TestAConnectionBeyondTheLimitIsResetUntilAnotherEnds(t *testing.T) {
	listener, refused := must(net.Listen("tcp", "127.0.0.1:0")), make(chan bool, 1)
	defer listener.Close()
	go sockets.NewLimit(1, func() { refused <- true }).Serve(listener, func(conn net.Conn) {
		defer conn.Close()
		_, _ = io.WriteString(conn, "+")
		_, _ = io.ReadAll(conn)
	})
	connect := func() (net.Conn, error) {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { conn.Close() })
		_, err = conn.Read(make([]byte, 1))
		return conn, err
	}
	first := must(connect())
	_, err := connect()
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("the second connection: %v", err)
	}
	<-refused
	first.Close()
	for err != nil {
		_, err = connect()
	}
}
