package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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

// Open starts a subcommand, which lasts no longer than ctx. An empty user is the workload's.
func Open(ctx context.Context, runner runnerapi.Dialer, user string, args ...string) Stream {
	request := guestapi.Exec{User: user, Command: [][]byte{[]byte(guestcmd.Program)}}
	for _, arg := range args {
		request.Command = append(request.Command, []byte(arg))
	}
	stdin, toGuest := io.Pipe()
	fromGuest, stdout := io.Pipe()
	context.AfterFunc(ctx, func() { fromGuest.CloseWithError(context.Cause(ctx)) })
	go func() {
		var why complaint
		exit, err := Exec(ctx, runner, request, Stdio{In: stdin, Out: stdout, Err: &why})
		if err == nil && exit.Code != 0 {
			err = errors.New(cmp.Or(why.String(), exit.Message, fmt.Sprintf("the guest's %s ended with code %d", args[0], exit.Code)))
		}
		stdout.CloseWithError(err)
		stdin.CloseWithError(err)
	}()
	return Stream{fromGuest, toGuest}
}

// Connect reaches a TCP port on the guest's loopback.
func Connect(ctx context.Context, runner runnerapi.Dialer, port uint16) (Stream, error) {
	stream := Open(ctx, runner, "", guestcmd.Connect, fmt.Sprintf("127.0.0.1:%d", port))
	_, err := io.ReadFull(stream, make([]byte, len(guestcmd.Connected)))
	return stream, err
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
