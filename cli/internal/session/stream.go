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

// Stream is the input and output of one of the agent's own subcommands. If that fails,
// reading and writing fail with its words.
type Stream struct {
	io.Reader
	// Closing ends only the input.
	io.WriteCloser
}

// SFTP reaches the guest's files, for no longer than ctx. An empty user is the workload's. A file
// with the name draft is removed if the stream ends before it is renamed.
func SFTP(ctx context.Context, runner runnerapi.Dialer, user, draft string) Stream {
	return open(ctx, runner, guestapi.Exec{User: user, Env: []string{guestcmd.TempFileVariable + "=" + draft}},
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
		var why complaint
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

// Connection is a TCP connection that the guest has made.
type Connection struct {
	Stream
	hangUp context.CancelFunc
}

// CloseWrite ends what is sent, cleanly.
func (c Connection) CloseWrite() error { return c.Stream.Close() }

// Close resets the connection, unless the other side has ended it.
func (c Connection) Close() error {
	c.hangUp()
	return nil
}

// Connect has the guest connect to an address.
func Connect(ctx context.Context, runner runnerapi.Dialer, address netip.AddrPort) (Connection, error) {
	ctx, hangUp := context.WithCancel(ctx)
	stream := open(ctx, runner, guestapi.Exec{}, guestcmd.Connect, address.String())
	_, err := io.ReadFull(stream, make([]byte, len(guestcmd.Connected)))
	if err != nil {
		hangUp()
	}
	return Connection{stream, hangUp}, err
}

// complaint keeps the beginning of what a guest says.
type complaint struct{ text []byte }

func (c *complaint) Write(p []byte) (int, error) {
	const most = 1 << 10
	c.text = append(c.text, p[:min(len(p), most-len(c.text))]...)
	return len(p), nil
}

func (c *complaint) String() string {
	return strings.Join(strings.FieldsFunc(string(bytes.ToValidUTF8(c.text, nil)), unicode.IsControl), " ")
}
