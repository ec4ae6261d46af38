// Package session connects the user to a guest: commands, the console, forwarded connections and file copies.
package session

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Stdio is the user's side of a session.
type Stdio struct {
	// In is nil if the guest gets no input.
	In       io.Reader
	Out, Err io.Writer
}

// raw puts the input into raw mode, if it is a terminal, so that every key reaches the guest.
func (s Stdio) raw() (restore func()) {
	if f, ok := s.In.(*os.File); ok {
		if before, err := term.MakeRaw(int(f.Fd())); err == nil {
			return func() { _ = term.Restore(int(f.Fd()), before) }
		}
	}
	return func() {}
}

// WindowSize returns the size of the user's terminal, or 80x24 if there is none.
func WindowSize() guestapi.WindowSize {
	for _, f := range []*os.File{os.Stdout, os.Stdin} {
		if columns, rows, err := term.GetSize(int(f.Fd())); err == nil && columns > 0 {
			return guestapi.WindowSize{Rows: uint16(rows), Columns: uint16(columns)}
		}
	}
	return guestapi.WindowSize{Rows: 24, Columns: 80}
}

// Exec runs a command in the guest and returns its exit status.
func Exec(ctx context.Context, runner runnerapi.Dialer, request guestapi.Exec, stdio Stdio) (guestapi.Exit, error) {
	conn, err := runner.Dial(ctx, runnerapi.ExecPath)
	if err != nil {
		return guestapi.Exit{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	if err := conn.WriteJSON(request); err != nil {
		return guestapi.Exit{}, err
	}
	sender := runnerapi.ExecSender(conn)
	if request.Terminal != nil {
		defer stdio.raw()()
		go followWindow(ctx, sender)
	}
	go func() {
		if stdio.In != nil {
			_, _ = io.Copy(sender.Writer(guestapi.Stdin), stdio.In)
		}
		_ = sender.Send(guestapi.Stdin, nil)
	}()
	for {
		_, frame, err := conn.ReadMessage()
		if err != nil {
			return guestapi.Exit{}, cmp.Or(context.Cause(ctx), runnerapi.Cause(err))
		}
		switch channel, data := guestapi.ExecFrame(frame).Split(); channel {
		case guestapi.Stdout:
			_, err = stdio.Out.Write(data)
		case guestapi.Stderr:
			_, err = stdio.Err.Write(data)
		case guestapi.Exited:
			var exit guestapi.Exit
			err := json.Unmarshal(data, &exit)
			return exit, err
		}
		if err != nil {
			return guestapi.Exit{}, err
		}
	}
}

func followWindow(ctx context.Context, sender *guestapi.ExecSender) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	for {
		select {
		case <-ctx.Done():
			return
		case <-resized:
			size, _ := json.Marshal(WindowSize())
			_ = sender.Send(guestapi.Resize, size)
		}
	}
}

// detachKey is Ctrl-].
const detachKey = 0x1d

// Console attaches to the serial console until the user presses Ctrl-], or the input or the VM ends.
func Console(ctx context.Context, runner runnerapi.Dialer, stdio Stdio) error {
	conn, err := runner.Dial(ctx, runnerapi.ConsolePath)
	if err != nil {
		return err
	}
	ctx, detach := context.WithCancel(ctx)
	defer detach()
	context.AfterFunc(ctx, func() { conn.Close() })
	defer stdio.raw()()
	console := runnerapi.Bytes(conn)
	go func() {
		for buf := make([]byte, 1024); ; {
			n, err := stdio.In.Read(buf)
			keys, _, leave := bytes.Cut(buf[:n], []byte{detachKey})
			_, writeErr := console.Write(keys)
			if leave {
				detach()
			} else if errors.Join(err, writeErr) == nil {
				continue
			}
			// Input from a pipe has ended. The guest gets a moment to answer it.
			time.AfterFunc(time.Second, detach)
			return
		}
	}()
	if _, err := io.Copy(stdio.Out, console); err != nil && ctx.Err() == nil {
		return err
	}
	return nil
}
