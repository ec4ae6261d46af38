package subprocess

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	// stopGrace is how long a cancelled program has to clean up after itself.
	stopGrace = 15 * time.Second
	// errorLines is how much of a failed program's complaint is repeated.
	errorLines = 20
)

// Command is a program to run.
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
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = c.Dir, c.Env, &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = stopGrace

	// Pdeathsig fires when the starting thread ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	switch err := cmd.Run(); {
	case err == nil:
		return stdout.String(), nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("%w: install it", err)
	case stderr.Len() == 0:
		return "", fmt.Errorf("%s: %w%s", name, err, tail(stdout.String()))
	default:
		return "", fmt.Errorf("%s: %w%s", name, err, tail(stderr.String()))
	}
}

// tail returns the last lines of output, each indented on a line of its own.
func tail(output string) string {
	lines := strings.FieldsFunc(output, func(r rune) bool { return r == '\n' })
	var b strings.Builder
	for _, line := range lines[max(0, len(lines)-errorLines):] {
		b.WriteString("\n  " + line)
	}
	return b.String()
}
