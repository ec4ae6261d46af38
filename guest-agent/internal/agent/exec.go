package agent

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/process"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

// maxPipeSize is the largest capacity of a pipe or a terminal.
const maxPipeSize = 1 << 20

// hangUpGrace is the time for SIGHUP to reach a command through its launcher.
const hangUpGrace = time.Second

// execution is a running exec command, with the agent's ends of its pipes or terminal.
type execution struct {
	process     *process.Process
	input       *os.File
	outputs     map[guestapi.Channel]*os.File
	terminal    bool
	wholeOutput bool
}

func (a *agent) exec(ctx context.Context, request *guestapi.Exec) (*execution, error) {
	if err := a.throttle.AwaitMemory(ctx); err != nil {
		return nil, err
	}
	if err := a.freezer.awaitThaw(ctx); err != nil {
		return nil, err
	}
	w := a.workload.Load()
	if w == nil {
		return nil, errors.New("the guest is not running its workload")
	}
	if len(request.Command) == 0 {
		return nil, errors.New("no command was given")
	}
	var argv []string
	for _, word := range request.Command {
		argv = append(argv, string(word))
	}
	spec, err := w.Spec(argv, request.Env, request.User)
	if err != nil {
		return nil, err
	}
	e := &execution{
		outputs: map[guestapi.Channel]*os.File{}, terminal: request.Terminal != nil, wholeOutput: request.WholeOutput,
	}
	stdio := process.Stdio{Terminal: e.terminal}
	if e.terminal {
		spec.Env = process.MergeEnv([]string{"TERM=xterm"}, spec.Env)
		err = e.openTerminal(&stdio, *request.Terminal)
	} else {
		err = e.openPipes(&stdio)
	}
	spawn := w.Spawn
	if request.Probe {
		spawn = w.SpawnProbe
	}
	if err == nil {
		e.process, err = spawn(spec, stdio)
	}
	for _, f := range stdio.Files {
		f.Close()
	}
	if err != nil {
		e.close()
		return nil, err
	}
	return e, nil
}

func (e *execution) openPipes(stdio *process.Stdio) error {
	var errs [3]error
	stdio.Files[0], e.input, errs[0] = os.Pipe()
	e.outputs[guestapi.Stdout], stdio.Files[1], errs[1] = os.Pipe()
	e.outputs[guestapi.Stderr], stdio.Files[2], errs[2] = os.Pipe()
	return errors.Join(errs[:]...)
}

func (e *execution) openTerminal(stdio *process.Stdio, size guestapi.WindowSize) error {
	master, tty, err := pty.Open()
	if err != nil {
		return err
	}
	defer master.Close()
	stdio.Files = [3]*os.File{tty, tty, tty}
	// Deadlines work only on a file that is non-blocking when it is wrapped.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true)
	e.input = os.NewFile(uintptr(fd), master.Name())
	e.outputs[guestapi.Stdout] = e.input
	e.resize(size)
	return err
}

func (e *execution) resize(size guestapi.WindowSize) {
	if conn, err := e.input.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
		})
	}
}

func (e *execution) close() {
	e.input.Close()
	for _, f := range e.outputs {
		f.Close()
	}
}

// hangUp closes the input last, so that the command does not mistake truncated input for a clean EOF.
func (e *execution) hangUp() {
	e.process.SignalGroup(syscall.SIGHUP)
	for _, f := range e.outputs {
		f.Close()
	}
	select {
	case <-e.process.Done():
	case <-time.After(hangUpGrace):
	}
	e.input.Close()
}

// attach connects the command to a stream until it has exited and its output is sent. If the stream or ctx ends first,
// the command gets SIGHUP, as when a terminal is closed.
func (e *execution) attach(ctx context.Context, stream io.ReadWriteCloser) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, e.hangUp)
	frames := guestapi.NewExecSender(func(f guestapi.ExecFrame) error { return wire.WriteFrame(stream, f) })
	go func() {
		e.receive(stream)
		hangUp()
		// The command may ignore SIGHUP, and the runner limits the number of half-open streams.
		stream.Close()
	}()
	var outputs sync.WaitGroup
	for channel, f := range e.outputs {
		outputs.Go(func() { forward(f, frames.Writer(channel)) })
	}
	exit, _ := json.Marshal(e.process.Wait())
	for _, f := range e.outputs {
		if !e.wholeOutput {
			_ = f.SetReadDeadline(time.Now())
		}
	}
	outputs.Wait()
	_ = frames.Send(guestapi.Exited, exit)
}

// forward copies a command's output until the read deadline signals that it has exited, and then drains what is
// buffered. It does not wait for EOF, because a background process may hold the pipe open forever.
func forward(f *os.File, out io.Writer) {
	if _, err := io.Copy(out, struct{ io.Reader }{f}); !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	if conn, err := f.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _, _ = io.CopyN(out, nonBlocking(fd), maxPipeSize) })
	}
}

// nonBlocking reads a descriptor, and fails instead of waiting.
type nonBlocking uintptr

func (fd nonBlocking) Read(p []byte) (int, error) {
	n, err := unix.Read(int(fd), p)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return max(n, 0), err
}

func (e *execution) receive(stream io.Reader) {
	for {
		frame, err := wire.ReadFrame(stream)
		if err != nil {
			return
		}
		switch channel, data := guestapi.ExecFrame(frame).Split(); {
		case channel == guestapi.Stdin && len(data) > 0:
			_, _ = e.input.Write(data)
		case channel == guestapi.Stdin && !e.terminal:
			e.input.Close()
		case channel == guestapi.Stdout && !e.terminal:
			e.outputs[guestapi.Stdout].Close()
		case channel == guestapi.Resize && e.terminal:
			var size guestapi.WindowSize
			if json.Unmarshal(data, &size) == nil {
				e.resize(size)
			}
		}
	}
}
