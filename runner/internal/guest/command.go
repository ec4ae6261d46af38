package guest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

const replyTimeout = time.Minute

// ErrCommandLost means that a command's exit status never arrived.
var ErrCommandLost = errors.New("the connection to the guest broke, as it does when the VM migrates or stops")

// Opener is the part of an Agent that commands need.
type Opener interface {
	Open(context.Context, guestapi.Request) (net.Conn, guestapi.Reply, error)
}

// Caller is the part of an Agent that makes requests with a single reply.
type Caller interface {
	Call(context.Context, guestapi.Request) (guestapi.Reply, error)
}

// Command is a command that the runner has started in the guest.
type Command struct {
	agent  Opener
	id     string
	stream net.Conn
	frames *guestapi.ExecSender
	// cancelHangUp prevents the hang-up, once there is nothing to hang up.
	cancelHangUp func() bool
}

// Argv converts a command line for guestapi.Exec.
func Argv(argv []string) (words [][]byte) {
	for _, word := range argv {
		words = append(words, []byte(word))
	}
	return words
}

// StartCommand starts a command, which is hung up if ctx ends before it does. The caller must Wait.
func StartCommand(ctx context.Context, agent Opener, exec guestapi.Exec) (*Command, error) {
	c := &Command{agent: agent, id: rand.Text()}
	exec.Env = append(slices.Clip(exec.Env), guestcmd.IDVariable+"="+c.id)
	opening, cancel := context.WithTimeoutCause(ctx, replyTimeout,
		fmt.Errorf("the guest did not answer within %s", replyTimeout))
	defer cancel()
	var err error
	c.stream, _, err = agent.Open(opening, guestapi.Request{Op: guestapi.OpExec, Exec: &exec, ExecID: c.id})
	if err != nil {
		return nil, err
	}
	c.frames = guestapi.NewExecSender(func(f guestapi.ExecFrame) error { return wire.WriteFrame(c.stream, f) })
	c.cancelHangUp = context.AfterFunc(ctx, c.hangUp)
	return c, nil
}

func (c *Command) hangUp() {
	_ = c.stream.SetDeadline(time.Now())
	ctx, cancel := context.WithTimeout(context.Background(), replyTimeout)
	defer cancel()
	if stream, _, err := c.agent.Open(ctx, guestapi.Request{Op: guestapi.OpHangUp, ExecID: c.id}); err == nil {
		stream.Close()
	}
}

// Feed sends all of input, and then EOF.
func (c *Command) Feed(input io.Reader) {
	_, _ = io.Copy(c.frames.Writer(guestapi.Stdin), input)
	_ = c.frames.Send(guestapi.Stdin, nil)
}

// CloseOutput leaves the command with a broken pipe.
func (c *Command) CloseOutput() { _ = c.frames.Send(guestapi.Stdout, nil) }

// Resize changes the size of the command's terminal.
func (c *Command) Resize(size guestapi.WindowSize) {
	data, _ := json.Marshal(size)
	_ = c.frames.Send(guestapi.Resize, data)
}

// Signal signals the command's process group. The name has no "SIG".
func (c *Command) Signal(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	kill, err := StartCommand(ctx, c.agent,
		guestapi.Exec{User: "0", Command: Argv([]string{guestcmd.Program, guestcmd.Signal, c.id, name})})
	if err != nil {
		return err
	}
	exit, err := kill.Wait(io.Discard, io.Discard)
	if err == nil && exit.Code != 0 {
		return fmt.Errorf("the guest did not send the signal %q", name)
	}
	return err
}

// Wait copies the output, and returns how the command exited.
func (c *Command) Wait(stdout, stderr io.Writer) (guestapi.Exit, error) {
	// Close blocks if the guest has stopped reading.
	defer func() { go c.stream.Close() }()
	for {
		frame, err := wire.ReadFrame(c.stream)
		if err != nil {
			return guestapi.Exit{}, ErrCommandLost
		}
		switch channel, data := guestapi.ExecFrame(frame).Split(); channel {
		case guestapi.Stdout:
			_, err = stdout.Write(data)
		case guestapi.Stderr:
			_, err = stderr.Write(data)
		case guestapi.Exited:
			c.cancelHangUp()
			return ParseExit(data)
		}
		if err != nil {
			return guestapi.Exit{}, err
		}
	}
}
