package login

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
)

// account returns what the image says of this process's user, which may be nothing.
func account() user.User {
	u, err := user.CurrentUser()
	if err != nil && os.Getuid() == 0 {
		u.Name = "root"
	}
	return u
}

// enter goes to the user's home or, if that is missing, to the root.
func enter(u user.User) {
	home := u.Home
	if os.Chdir(home) != nil {
		home = "/"
		_ = os.Chdir(home)
	}
	_ = errors.Join(os.Setenv("HOME", home), os.Setenv("USER", u.Name), os.Setenv("LOGNAME", u.Name))
}

// shell replaces this process with the user's shell, which runs the command if there is one.
func shell(command []string) error {
	u := account()
	enter(u)
	sh := findShell(u.Shell)
	argv, err := commandLine(sh, command)
	if err != nil {
		return err
	}
	program, err := exec.LookPath(cmp.Or(sh, argv[0]))
	if err != nil {
		return err
	}
	if sh != "" {
		_ = os.Setenv("SHELL", sh)
	}
	return fmt.Errorf("run %s: %w", program, syscall.Exec(program, argv, os.Environ()))
}

// findShell passes over a shell that only refuses, as images give one to most users.
func findShell(preferred string) string {
	for _, name := range []string{preferred, "/bin/sh", "sh"} {
		if found, err := exec.LookPath(name); err == nil && path.Base(name) != "nologin" && path.Base(name) != "false" {
			return found
		}
	}
	return ""
}

// commandLine lets an image with no shell run a command that needs none.
func commandLine(shell string, command []string) ([]string, error) {
	line := strings.Join(command, "")
	switch words := strings.Fields(line); {
	case shell != "" && len(command) == 0:
		// The dash asks for a login shell.
		return []string{"-" + path.Base(shell)}, nil
	case shell != "":
		return []string{path.Base(shell), "-c", line}, nil
	case len(words) == 0 || strings.ContainsAny(line, "|&;<>()$`\\\"'*?[#~\n"):
		return nil, errors.New("the image has no shell: only scp, sftp and a program with plain words as its arguments work")
	default:
		return words, nil
	}
}
