package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sys/unix"
)

const (
	// connectionTime is the longest that a connection lasts.
	connectionTime = 5 * time.Second
	maxMessage     = 64 << 10
	// maxReceived bounds all that a connection takes in.
	maxReceived = 1 << 20
)

// dial connects to a socket file as its owner, whom peer authentication lets in.
func (s server) dial() (net.Conn, error) {
	dial := func() (net.Conn, error) { return net.DialTimeout(s.network, s.address, connectionTime) }
	var file syscall.Stat_t
	self := os.Geteuid()
	if s.network != "unix" || syscall.Stat(s.address, &file) != nil || int(file.Uid) == self {
		return dial()
	}
	// The raw call changes this thread alone.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := setThreadUser(int(file.Uid)); err != nil {
		return nil, fmt.Errorf("become user %d: %w", file.Uid, err)
	}
	// The real user is unchanged, so the way back is open.
	defer func() { _ = setThreadUser(self) }()
	return dial()
}

func setThreadUser(uid int) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(uid), unchanged); errno != 0 {
		return errno
	}
	return nil
}

// logIn speaks over socket and no other, and only for connectionTime. The caller closes socket.
func logIn(socket net.Conn, l login) (*pgconn.PgConn, error) {
	if err := socket.SetDeadline(time.Now().Add(connectionTime)); err != nil {
		return nil, err
	}
	// Given a password, pgconn reads no file of them.
	config, err := pgconn.ParseConfig("host=/ port=1 user=none password=none sslmode=disable target_session_attrs=any")
	if err != nil {
		return nil, err
	}
	config.User, config.Password, config.Database = l.user, l.password, l.database
	config.MaxProtocolMessageBodyLen = maxMessage
	config.RuntimeParams = map[string]string{
		"application_name":  "bellows-agent",
		"search_path":       "pg_catalog",
		"statement_timeout": strconv.FormatInt(connectionTime.Milliseconds(), 10),
	}
	// After a failure pgconn would dial again, in the background, to cancel the query.
	var dialed atomic.Bool
	config.DialFunc = func(context.Context, string, string) (net.Conn, error) {
		if dialed.Swap(true) {
			return nil, net.ErrClosed
		}
		return &boundedConn{Conn: socket}, nil
	}
	return pgconn.ConnectConfig(context.Background(), config)
}

// boundedConn keeps a server from filling the agent's memory with rows, and pgconn from
// moving the deadline.
type boundedConn struct {
	net.Conn
	received atomic.Int64
}

func (c *boundedConn) Read(p []byte) (int, error) {
	if c.received.Load() > maxReceived {
		return 0, errors.New("it sent too much")
	}
	n, err := c.Conn.Read(p)
	c.received.Add(int64(n))
	return n, err
}

func (*boundedConn) SetDeadline(time.Time) error { return nil }
