package subprocess

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Tool is an external program that vm-builder depends on.
type Tool struct {
	name string
	// remedy tells the user how to install it.
	remedy string
}

// The programs that vm-builder runs.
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

// Require returns an error for the first missing tool.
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
	// Env adds to the caller's environment.
	Env []string
	// Stdout may be nil, to discard it.
	Stdout io.Writer
	// Log, if not nil, receives both outputs as they come. An error then quotes their last lines.
	Log io.Writer
}

// Run runs the program and returns what it wrote to standard error. Its errors are a single line.
func (t Tool) Run(ctx context.Context, c Call) (stderr string, err error) {
	path, err := t.Path()
	if err != nil {
		return "", err
	}
	var messages bytes.Buffer
	stdout, errOut := c.Stdout, io.Writer(&messages)
	if c.Log != nil {
		stdout = io.MultiWriter(c.Log, &messages)
		errOut = stdout
	}
	// The locale decides the order in which mke2fs copies files, and so the image's bytes.
	env := slices.Concat(os.Environ(), []string{"LC_ALL=C"}, c.Env)
	switch err := (Command{Dir: c.Dir, Env: env}).run(ctx, syscall.SIGKILL, stdout, errOut, path, c.Args); {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case err != nil && c.Log != nil:
		return "", fmt.Errorf("%s failed (%w): %s", t.name, err, strings.Join(lastLines(messages.String(), maxLines), "; "))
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
