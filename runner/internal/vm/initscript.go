package vm

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/subprocess"
	"github.com/bellows-vm/bellows/runner/internal/guest"
)

const (
	initScriptTimeout = 5 * time.Minute
	// linger is how long to wait for output from processes that the script left in the background.
	linger    = 100 * time.Millisecond
	lastLines = 3
)

// runInitScript runs a script from a file in dir, and logs its output. If ctx ends or the script
// takes too long, it is killed with all that it started.
func runInitScript(ctx context.Context, script, dir string, log *zap.Logger) error {
	// A script may be too long for an argument.
	path := filepath.Join(dir, "init-script")
	if err := os.WriteFile(path, []byte(script), 0o600); err != nil {
		return fmt.Errorf("write the initScript: %w", err)
	}
	defer os.Remove(path)
	output, sink := io.Pipe()
	cmd := exec.Command("/bin/sh", path)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = sink, sink, linger
	shell, err := subprocess.Start(cmd, nil)
	if err != nil {
		return fmt.Errorf("start the initScript: %w", err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, initScriptTimeout,
		fmt.Errorf("it did not end within %s", initScriptTimeout))
	defer cancel()
	go func() {
		defer sink.Close()
		select {
		case <-ctx.Done():
			_ = syscall.Kill(-shell.PID(), syscall.SIGKILL)
			<-shell.Done()
		case <-shell.Done():
		}
	}()
	last := logLines(output, log)
	switch state := cmd.ProcessState; {
	case state.Success():
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("the initScript was killed: %w%s", context.Cause(ctx), last)
	case state.Exited():
		return fmt.Errorf("the initScript exited with code %d%s", state.ExitCode(), last)
	default:
		return fmt.Errorf("the initScript ended with %s%s", state, last)
	}
}

func logLines(output io.Reader, log *zap.Logger) string {
	var last []string
	for lines := bufio.NewReader(output); ; {
		line, _, err := lines.ReadLine()
		if err != nil {
			break
		}
		log.Info("initScript", zap.ByteString("output", line))
		if text := strings.TrimSpace(guest.Printable(string(line))); text != "" {
			last = append(last[max(len(last)-lastLines+1, 0):], text)
		}
	}
	if len(last) == 0 {
		return ""
	}
	return "; its last output: " + strings.Join(last, " | ")
}
