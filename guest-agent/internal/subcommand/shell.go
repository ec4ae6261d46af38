package subcommand

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/guestcmd"
)

// account returns the image's passwd entry for this process's user, which may be empty.
func account() user.User {
	u, err := user.CurrentUser()
	if err != nil && os.Getuid() == 0 {
		u.Name = "root"
	}
	return u
}

// enterHome changes to the user's home directory, or to / if that is missing.
func enterHome(u user.User) {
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
	enterHome(u)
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

// findShell skips nologin and false, which images give to most users.
func findShell(preferred string) string {
	for _, name := range []string{preferred, "/bin/sh", "sh"} {
		if found, err := exec.LookPath(name); err == nil && path.Base(name) != "nologin" && path.Base(name) != "false" {
			return found
		}
	}
	return ""
}

// commandLine returns the argv for a command. In an image without a shell, simple commands run directly.
func commandLine(shell string, command []string) ([]string, error) {
	line := strings.Join(command, "")
	switch words := strings.Fields(line); {
	case shell != "" && len(command) == 0:
		// The dash asks for a login shell.
		return []string{"-" + path.Base(shell)}, nil
	case shell != "":
		return []string{path.Base(shell), "-c", line}, nil
	case len(words) == 0 || strings.ContainsAny(line, "|&;<>()$`\\\"'*?[#~\n"):
		return nil, errors.New("the image has no shell: only scp, sftp and commands without shell syntax work")
	default:
		return words, nil
	}
}

// signal signals the process group of the command with that ID, if it is still running.
func signal(id, name string) error {
	sig := unix.SignalNum("SIG" + name)
	if sig == 0 {
		return fmt.Errorf("%q is not a signal", name)
	}
	processes, err := os.ReadDir("/proc")
	if err != nil {
		return err
	}
	for _, p := range processes {
		pid, err := strconv.Atoi(p.Name())
		if err != nil {
			continue
		}
		// The command is a session leader. Its children inherit the variable, but are not leaders.
		if session, _ := unix.Getsid(pid); session != pid {
			continue
		}
		env, _ := os.ReadFile("/proc/" + p.Name() + "/environ")
		if slices.Contains(strings.Split(string(env), "\x00"), guestcmd.IDVariable+"="+id) {
			return unix.Kill(-pid, sig)
		}
	}
	return nil
}
