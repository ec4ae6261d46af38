package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"unicode"

	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Stream is the input and output of one of the agent's subcommands. If the subcommand fails, reads and writes return
// its error message.
type Stream struct {
	io.Reader
	// Closing ends only the input.
	io.WriteCloser
}

// SFTP starts an SFTP server in the guest, which runs until ctx ends. An empty user means the workload's. A file named
// tempName is removed if the stream ends before it is renamed.
func SFTP(ctx context.Context, runner runnerapi.Dialer, user, tempName string) Stream {
	return open(ctx, runner, guestapi.Exec{User: user, Env: []string{guestcmd.TempFileVariable + "=" + tempName}},
		guestcmd.SFTP)
}

func open(ctx context.Context, runner runnerapi.Dialer, request guestapi.Exec, args ...string) Stream {
	request.Command = [][]byte{[]byte(guestcmd.Program)}
	for _, arg := range args {
		request.Command = append(request.Command, []byte(arg))
	}
	stdin, toGuest := io.Pipe()
	fromGuest, stdout := io.Pipe()
	context.AfterFunc(ctx, func() { fromGuest.CloseWithError(context.Cause(ctx)) })
	go func() {
		var why stderrHead
		exit, err := Exec(ctx, runner, request, Stdio{In: stdin, Out: stdout, Err: &why})
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		} else if err == nil && exit.Code != 0 {
			err = errors.New(cmp.Or(why.String(), exit.Message,
				fmt.Sprintf("the guest's %s ended with code %d", args[0], exit.Code)))
		}
		stdout.CloseWithError(err)
		stdin.CloseWithError(err)
	}()
	return Stream{fromGuest, toGuest}
}

// Connection is a TCP connection opened inside the guest.
type Connection struct {
	Stream
	cancel context.CancelFunc
}

// CloseWrite half-closes the connection.
func (c Connection) CloseWrite() error { return c.Stream.Close() }

// Close resets the connection, unless the other side has ended it.
func (c Connection) Close() error {
	c.cancel()
	return nil
}

// Connect makes the guest connect to an address.
func Connect(ctx context.Context, runner runnerapi.Dialer, address netip.AddrPort) (Connection, error) {
	ctx, hangUp := context.WithCancel(ctx)
	stream := open(ctx, runner, guestapi.Exec{}, guestcmd.Connect, address.String())
	_, err := io.ReadFull(stream, make([]byte, len(guestcmd.Connected)))
	if err != nil {
		hangUp()
	}
	return Connection{stream, hangUp}, err
}

// stderrHead keeps the first 1 KiB of a guest command's standard error.
type stderrHead struct{ text []byte }

func (c *stderrHead) Write(p []byte) (int, error) {
	const most = 1 << 10
	c.text = append(c.text, p[:min(len(p), most-len(c.text))]...)
	return len(p), nil
}

func (c *stderrHead) String() string {
	return strings.Join(strings.FieldsFunc(string(bytes.ToValidUTF8(c.text, nil)), unicode.IsControl), " ")
}
