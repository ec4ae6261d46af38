package host

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// Terminal runs a program in a real terminal, with a private tmux server, and reads its screen.
type Terminal struct{ dir string }

// OpenTerminal runs a command. After it exits, the screen remains, with "exit CODE" on it.
func OpenTerminal(cmd *exec.Cmd, columns, rows int) (*Terminal, error) {
	dir, err := os.MkdirTemp("", "terminal-")
	if err != nil {
		return nil, err
	}
	t := &Terminal{dir}
	session := []string{"new-session", "-d", "-x", fmt.Sprint(columns), "-y", fmt.Sprint(rows), "sh",
		"-c", `"$@"; echo "exit $?"; read -r _`, "sh"}
	server := t.command(slices.Concat([]string{"set", "-g", "status", "off", ";"}, session, cmd.Args)...)
	server.Env = cmd.Env
	if _, err := Output(server); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return t, nil
}

func (t *Terminal) command(args ...string) *exec.Cmd {
	return exec.Command("tmux", append([]string{"-u", "-f", os.DevNull, "-S", filepath.Join(t.dir, "socket")}, args...)...)
}

func (t *Terminal) tmux(args ...string) (string, error) { return Output(t.command(args...)) }

// Text returns the screen.
func (t *Terminal) Text() (string, error) { return t.tmux("capture-pane", "-p") }

// Styled returns the screen with the escape sequences of its colours.
func (t *Terminal) Styled() (string, error) { return t.tmux("capture-pane", "-p", "-e") }

// Press types a key, such as q or Down.
func (t *Terminal) Press(key string) error {
	_, err := t.tmux("send-keys", key)
	return err
}

// Resize changes the size of the window.
func (t *Terminal) Resize(columns, rows int) error {
	_, err := t.tmux("resize-window", "-x", fmt.Sprint(columns), "-y", fmt.Sprint(rows))
	return err
}

// Close ends the session, which sends the program SIGHUP.
func (t *Terminal) Close() error {
	_, err := t.tmux("kill-server")
	return errors.Join(err, os.RemoveAll(t.dir))
}
