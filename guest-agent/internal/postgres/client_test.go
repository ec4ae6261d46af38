package postgres

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// mock is a server with Neon's settings, which lets only cloud_admin in.
type mock struct {
	t     *testing.T
	path  string
	conns sync.WaitGroup
	// limit is in force, and becomes afterReload.
	limit, afterReload string
	// rows is how often each row is sent.
	rows int
	// noAlter is allow_alter_system = off.
	noAlter bool

	mu       sync.Mutex
	received []string
}

func newMock(t *testing.T) (*mock, *client) {
	m := &mock{t: t, path: filepath.Join(t.TempDir(), "s"), limit: "0", afterReload: "636485632", rows: 1}
	listener, err := net.Listen("unix", m.path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			m.mu.Lock()
			m.conns.Go(func() { m.serve(conn) })
			m.mu.Unlock()
		}
	}()
	return m, &client{
		find:    func(guestapi.Postgres, []string) []server { return []server{{"unix", m.path}} },
		isLocal: func(pid uint32) bool { return pid == 42 },
	}
}

func (m *mock) serve(conn net.Conn) {
	defer conn.Close()
	m.mu.Lock()
	defer m.mu.Unlock()
	b := pgproto3.NewBackend(conn, conn)
	first, _ := b.ReceiveStartupMessage()
	startup, ok := first.(*pgproto3.StartupMessage)
	if !ok {
		m.t.Errorf("a connection began with %T", first)
		return
	}
	m.received = append(m.received, startup.Parameters["user"])
	if startup.Parameters["user"] != "cloud_admin" {
		b.Send(&pgproto3.ErrorResponse{Severity: "FATAL", Code: "28000", Message: "no such\nrole"})
		_ = b.Flush()
		return
	}
	b.Send(&pgproto3.AuthenticationOk{})
	b.Send(&pgproto3.BackendKeyData{ProcessID: 42, SecretKey: make([]byte, 4)})
	for {
		b.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
		_ = b.Flush()
		message, _ := b.Receive()
		query, ok := message.(*pgproto3.Query)
		if !ok {
			return
		}
		m.answer(b, query.String)
	}
}

func (m *mock) answer(b *pgproto3.Backend, sql string) {
	row := [][]byte{[]byte(m.limit)}
	switch {
	case strings.HasPrefix(sql, "ALTER"):
		m.received = append(m.received, sql)
		if m.noAlter {
			b.Send(&pgproto3.ErrorResponse{
				Severity: "ERROR", Code: "0A000", Message: "ALTER SYSTEM is not allowed in this environment",
			})
			return
		}
	case strings.Contains(sql, "pg_reload_conf"):
		m.limit = m.afterReload
	case strings.Contains(sql, fileCacheMax):
		row = append(row, []byte("4294967296"))
	case strings.Contains(sql, "pg_settings"):
		row = append(row, []byte("configuration file"))
	}
	b.Send(&pgproto3.RowDescription{Fields: make([]pgproto3.FieldDescription, len(row))})
	for range m.rows {
		b.Send(&pgproto3.DataRow{Values: row})
	}
	b.Send(&pgproto3.CommandComplete{})
}

// wantReceived waits for every connection to be closed, and checks the logins and changes.
func (m *mock) wantReceived(want ...string) {
	m.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.conns.Wait()
	if !slices.Equal(m.received, want) {
		m.t.Errorf("the server received %q, want %q", m.received, want)
	}
	m.received = nil
}

var oneGiB = guestapi.Caches{Memory: units.GiB}

func TestClientFindsARoleAndChangesOnlyWhatDiffers(t *testing.T) {
	m, c := newMock(t)
	for _, received := range [][]string{
		{"postgres", "cloud_admin", "ALTER SYSTEM SET neon.file_cache_size_limit = '607MB'"},
		{"cloud_admin"},
	} {
		if got, err := c.apply(oneGiB); err != nil || got != "Postgres's neon.file_cache_size_limit is 607Mi" {
			t.Errorf("got %q, %v", got, err)
		}
		m.wantReceived(received...)
	}
	_, err := c.apply(guestapi.Caches{Postgres: guestapi.Postgres{User: "nobody"}})
	if !errors.Is(err, errRefused) || !strings.Contains(err.Error(), "no such role") {
		t.Errorf("got %v", err)
	}
}

func TestServerThatForbidsAlterSystemRefuses(t *testing.T) {
	m, c := newMock(t)
	m.mu.Lock()
	m.noAlter = true
	m.mu.Unlock()
	const statement = "ALTER SYSTEM SET neon.file_cache_size_limit = '607MB'"
	for _, received := range [][]string{{"postgres", "cloud_admin", statement}, {"cloud_admin", statement}} {
		_, err := c.apply(oneGiB)
		if !errors.Is(err, errRefused) || !strings.Contains(err.Error(), "allow_alter_system") {
			t.Errorf("got %v", err)
		}
		m.wantReceived(received...)
	}
}

func TestServerBehindAProxyIsLeftAlone(t *testing.T) {
	m, c := newMock(t)
	c.isLocal = func(uint32) bool { return false }
	if _, err := c.apply(oneGiB); !errors.Is(err, errNoServer) {
		t.Errorf("got %v", err)
	}
	m.wantReceived("postgres", "cloud_admin")
}

func TestWhatAServerSendsIsBounded(t *testing.T) {
	for want, spoil := range map[string]func(*mock){
		"too much":    func(m *mock) { m.rows = maxReceived / 10 },
		"body length": func(m *mock) { m.limit = strings.Repeat("1", maxMessage) },
		"the row":     func(m *mock) { m.rows = 0 },
	} {
		m, c := newMock(t)
		m.mu.Lock()
		spoil(m)
		m.mu.Unlock()
		if _, err := c.apply(oneGiB); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		m.wantReceived("postgres", "cloud_admin")
	}
}

func TestSocketIsDialedAsItsOwner(t *testing.T) {
	// The directory of t.TempDir is closed to other users.
	dir, err := os.MkdirTemp("", "peer")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	s := server{"unix", filepath.Join(dir, "s")}
	listener, err := net.Listen(s.network, s.address)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	owner := os.Geteuid()
	if owner == 0 {
		owner = 999
	}
	if err := errors.Join(os.Chown(dir, owner, -1), os.Chown(s.address, owner, -1)); err != nil {
		t.Fatal(err)
	}
	dialed, err := s.dial()
	if err != nil {
		t.Fatal(err)
	}
	defer dialed.Close()
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer accepted.Close()
	raw, _ := accepted.(*net.UnixConn).SyscallConn()
	_ = raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err != nil || int(peer.Uid) != owner || os.Geteuid() != os.Getuid() {
			t.Errorf("the peer is %+v, and this is user %d: %v", peer, os.Geteuid(), err)
		}
	})
}
