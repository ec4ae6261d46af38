package suite

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"
)

// retryInterval is long because each refused attempt costs a starting Postgres a process.
const retryInterval = 100 * time.Millisecond

// awaitPostgres returns when Postgres has served a session to its end, and so is idle.
func awaitPostgres(ctx context.Context, g guest) error {
	server := g.Postgres()
	for {
		err := logInAndOut(ctx, net.JoinHostPort(server.Host, strconv.Itoa(server.Port)))
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for Postgres: %w: %w", context.Cause(ctx), err)
		case <-time.After(retryInterval):
		}
	}
}

// Messages of version 3 of Postgres's protocol. A startup message follows its own length.
const (
	startup       = "\x00\x03\x00\x00user\x00postgres\x00\x00"
	terminate     = "X\x00\x00\x00\x04"
	readyForQuery = "Z\x00\x00\x00\x05I"
)

// logInAndOut logs in and out.
func logInAndOut(ctx context.Context, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	length := binary.BigEndian.AppendUint32(nil, uint32(4+len(startup)))
	if _, err := conn.Write(append(length, startup+terminate...)); err != nil {
		return err
	}
	reply, err := io.ReadAll(conn)
	if err == nil && !bytes.HasSuffix(reply, []byte(readyForQuery)) {
		err = fmt.Errorf("the server answered %q", reply)
	}
	return err
}
