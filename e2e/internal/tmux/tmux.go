// Package tmux runs a program in a real terminal, tmux's, and reads its screen.
package tmux

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/bellows-vm/bellows/e2e/internal/host"
)

// Terminal has a tmux server of its own.
type Terminal struct{ dir string }

// Open runs a command. When that ends, the screen stays, with "exit CODE" on it.
func Open(cmd *exec.Cmd, columns, rows int) (*Terminal, error) {
	dir, err := os.MkdirTemp("", "terminal-")
	if err != nil {
		return nil, err
	}
	t := &Terminal{dir}
	session := []string{"new-session", "-d", "-x", fmt.Sprint(columns), "-y", fmt.Sprint(rows), "sh",
		"-c", `"$@"; echo "exit $?"; read -r _`, "sh"}
	server := t.command(slices.Concat([]string{"set", "-g", "status", "off", ";"}, session, cmd.Args)...)
	server.Env = cmd.Env
	if _, err := host.Output(server); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return t, nil
}

func (t *Terminal) command(args ...string) *exec.Cmd {
	return exec.Command("tmux", append([]string{"-u", "-f", os.DevNull, "-S", filepath.Join(t.dir, "socket")}, args...)...)
}

func (t *Terminal) tmux(args ...string) (string, error) { return host.Output(t.command(args...)) }

// Text returns the screen.
func (t *Terminal) Text() (string, error) { return t.tmux("capture-pane", "-p") }

// Styled returns it with the escape sequences of its colours.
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

// Close hangs the program up.
func (t *Terminal) Close() error {
	_, err := t.tmux("kill-server")
	return errors.Join(err, os.RemoveAll(t.dir))
}
