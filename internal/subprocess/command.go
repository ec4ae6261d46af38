package subprocess

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// stopGrace is how long a cancelled program has to exit, and its children to close its output.
	stopGrace = 15 * time.Second
	// errorLines is how much of a failed program's output an error includes.
	errorLines = 20
)

// Command is the directory and environment in which to run programs.
type Command struct {
	// Dir is the working directory. Empty means the caller's.
	Dir string
	// Env is the whole environment. Nil means the caller's.
	Env []string
}

// Run runs a program in the caller's directory and environment.
func Run(ctx context.Context, name string, args ...string) (string, error) {
	return Command{}.Run(ctx, name, args...)
}

// Run runs a program and returns its standard output. The error for a program that failed
// ends with the last lines that it wrote.
func (c Command) Run(ctx context.Context, name string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	switch err := c.run(ctx, syscall.SIGTERM, &stdout, &stderr, name, args); {
	case err == nil:
		return stdout.String(), nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("%w: install it", err)
	default:
		lines := lastLines(cmp.Or(stderr.String(), stdout.String()), errorLines)
		return "", fmt.Errorf("%s: %w%s", name, err, strings.Join(slices.Insert(lines, 0, ""), "\n  "))
	}
}

// run runs a program in its own process group, so that it sees Ctrl-C only through ctx, and an interruption is
// never mistaken for its failure. The signal stop is sent when ctx ends or the caller dies.
func (c Command) run(
	ctx context.Context, stop syscall.Signal, stdout, stderr io.Writer, name string, args []string,
) error {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = c.Dir, c.Env, stdout, stderr, stopGrace
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: stop}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, stop) }
	// Pdeathsig fires when the starting thread exits, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return cmd.Run()
}

func lastLines(output string, n int) []string {
	lines := strings.FieldsFunc(output, func(r rune) bool { return r == '\n' })
	return lines[max(0, len(lines)-n):]
}
