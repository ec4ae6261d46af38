package sockets_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/bellows-vm/bellows/internal/sockets"
)

func TestLongPathWithAStaleSocket(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 200), strings.Repeat("é ", 60))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "runner.sock")
	stale, err := sockets.ListenUnix(path)
	if err != nil {
		t.Fatal(err)
	}
	stale.Close()
	if _, err := sockets.DialUnix(t.Context(), path); !errors.Is(err, syscall.ECONNREFUSED) ||
		!strings.Contains(err.Error(), path) {
		t.Errorf("want a refusal that names the real path, got %v", err)
	}

	listener, err := sockets.ListenUnix(path)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, "hello")
			conn.Close()
		}
	}()
	conn, err := sockets.DialUnix(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if got, err := io.ReadAll(conn); err != nil || string(got) != "hello" {
		t.Errorf("read %q, %v", got, err)
	}
}
