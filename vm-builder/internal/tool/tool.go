// Package tool finds and runs the programs that the builder depends on.
package tool

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Tool is an external program.
type Tool struct {
	name string
	// remedy tells a user who lacks the program what to do.
	remedy string
}

// The programs that the builder runs.
var (
	Mke2fs  = Tool{"mke2fs", "install e2fsprogs"}
	Debugfs = Tool{"debugfs", "install e2fsprogs"}
	E2fsck  = Tool{"e2fsck", "install e2fsprogs"}
	QemuImg = Tool{"qemu-img", "install qemu-utils (qemu-img on Fedora, Arch and Alpine)"}
	Docker  = Tool{"docker", "install Docker, or save the image elsewhere and use docker-archive:FILE"}
	Podman  = Tool{"podman", "install Podman"}
	Buildah = Tool{"buildah", "install Buildah"}
)

func (t Tool) String() string { return t.name }

// Path finds the program. It also looks in the sbin directories, which hold e2fsprogs and are
// not on an ordinary user's PATH.
func (t Tool) Path() (string, error) {
	for _, candidate := range []string{t.name, "/usr/local/sbin/" + t.name, "/usr/sbin/" + t.name, "/sbin/" + t.name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf("%s was not found: %s", t.name, t.remedy)
}

// Require reports the first of tools that is missing.
func Require(tools ...Tool) error {
	for _, t := range tools {
		if _, err := t.Path(); err != nil {
			return err
		}
	}
	return nil
}

// Call is one run of a program.
type Call struct {
	// Dir is the working directory. Callers name files relative to it, because e2fsprogs and
	// QEMU both read options out of paths.
	Dir  string
	Args []string
	// Env adds to the builder's environment.
	Env []string
	// Stdout may be nil, to discard it.
	Stdout io.Writer
	// Log, if not nil, gets both outputs as they come. A failure is then told by their end.
	Log io.Writer
}

// Run runs the program to its end and returns what it wrote to standard error.
func (t Tool) Run(ctx context.Context, c Call) (stderr string, err error) {
	path, err := t.Path()
	if err != nil {
		return "", err
	}
	var messages bytes.Buffer
	cmd := exec.CommandContext(ctx, path, c.Args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.Dir, c.Stdout, &messages
	if c.Log != nil {
		cmd.Stdout = io.MultiWriter(c.Log, &messages)
		cmd.Stderr = cmd.Stdout
	}
	// What the program has started may hold its outputs open after it was killed.
	cmd.WaitDelay = 5 * time.Second
	// The locale decides the order in which mke2fs copies files, and so the image's bytes.
	cmd.Env = append(append(os.Environ(), "LC_ALL=C"), c.Env...)
	// In a group of its own the child sees Ctrl-C only through ctx, so an interruption is
	// never mistaken for its failure. Pdeathsig follows the thread, hence the lock.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	switch err := cmd.Run(); {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case err != nil && c.Log != nil:
		lines := strings.Split(strings.TrimSpace(messages.String()), "\n")
		return "", fmt.Errorf("%s failed (%w): %s", t.name, err, strings.Join(lines[max(len(lines)-maxLines, 0):], "; "))
	case err != nil:
		return "", fmt.Errorf("%s failed (%w): %s", t.name, err, Summary(messages.String()))
	}
	return messages.String(), nil
}

// maxLines is how much of a program's output goes into a message.
const maxLines = 4

// Summary folds the start of a program's output into one line.
func Summary(output string) string {
	lines := strings.FieldsFunc(output, func(r rune) bool { return r == '\n' })
	return strings.Join(lines[:min(len(lines), maxLines)], "; ")
}
