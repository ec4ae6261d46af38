package vm_test

import (
	"bufio"
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/watch"
)

func TestExecAndConsole(t *testing.T) {
	h := vmtest.New(t).DetectRaces()
	runIdle(h)

	vmtest.Equal(t, "streams and code", h.Try("", "exec", "busybox", "--", "sh", "-c", "echo out; echo err >&2; exit 7"),
		vmtest.Outcome{Code: 7, Stdout: "out\n", Stderr: "err\n"})
	vmtest.Equal(t, "code after a signal", h.Try("", "exec", "busybox", "--", "sh", "-c", "kill -9 $$").Code, 137)
	vmtest.Equal(t, "arguments", h.Do("exec", "busybox", "--", "printf", "%s|", "a b", "", "$x", "\xff"), "a b||$x|\xff|")
	vmtest.Equal(t, "another user", h.Do("exec", "busybox", "-u", "app", "--", "id", "-u"), "1000")
	vmtest.Equal(t, "input without -i", h.Try("unread", "exec", "busybox", "--", "cat"), vmtest.Outcome{})
	vmtest.Equal(t, "a command that leaves a child", h.Sh("busybox", "sleep 9999 & echo left"), "left")
	h.WantFailure(h.Try("", "exec", "busybox", "--", "nonesuch"), 127, `command "nonesuch" does not exist in the guest`)
	h.WantFailure(h.Try("", "exec", "busybox", "--", "/etc/passwd"), 126, "permission denied")
	h.WantFailure(h.Try("", "exec", "busybox", "-u", "nonesuch", "--", "id"), 126, `cannot run as user "nonesuch"`)

	data := make([]byte, 3<<20)
	_, _ = rand.Read(data)
	if got := h.Try(string(data), "exec", "busybox", "-i", "--", "cat"); got.Stdout != string(data) || got.Code != 0 {
		t.Errorf("cat gave back %d of %d bytes, code %d: %s", len(got.Stdout), len(data), got.Code, got.Stderr)
	}

	abandoned := h.Begin(string(data), "exec", "busybox", "-i", "--", "sleep", "7777")
	sleepers := func() string { return h.Sh("busybox", "ps -o args | grep -c '^sleep 7777' || true") }
	h.Await("the command to start", func() bool { return sleepers() == "1" })
	h.Check(abandoned.Process.Kill())
	abandoned.Wait()
	h.Await("the command to be hung up", func() bool { return sleepers() == "0" })

	// More than the runner lets stay half open.
	for range 50 {
		deaf := h.Command(h.Ctx, "bellows", "exec", "busybox", "--", "sh", "-c", "trap '' HUP; echo deaf; exec sleep 9999")
		lines := bufio.NewScanner(vmtest.Must(deaf.StdoutPipe())(t))
		h.Check(deaf.Start())
		vmtest.ReadUntil(t, lines, "deaf")
		h.Check(deaf.Process.Kill())
		_ = deaf.Wait()
	}

	shell := onTerminal(h, "exec", "busybox", "-it", "--", "sh")
	shell.typeAndAwait("tty; stty size\n", "/dev/pts/0\r\n30 100")
	h.Check(pty.Setsize(shell.keyboard, &pty.Winsize{Rows: 40, Cols: 120}))
	shell.typeAndAwait("until [ \"$(stty size)\" = '40 120' ]; do usleep 10000; done; echo re''sized\n", "resized")
	shell.typeAndAwait("sh -c \"echo as''leep; exec sleep 9999\"\n", "asleep")
	shell.typeAndAwait("\x03", "^C")
	shell.typeAndAwait("exit 5\n", "")
	_ = shell.cmd.Wait()
	vmtest.Equal(t, "the shell's exit code", shell.cmd.ProcessState.ExitCode(), 5)

	console := onTerminal(h, "console", "busybox")
	console.typeAndAwait("", "Press Enter for a root shell.")
	console.typeAndAwait("\r", "# ")
	console.typeAndAwait("echo $((6*7)) on $(tty)\r", "42 on /dev/ttyS0")
	console.typeAndAwait("\x1d", "")
	h.Check(console.cmd.Wait())
}

type terminal struct {
	h        *vmtest.Host
	cmd      *exec.Cmd
	keyboard *os.File
	screen   watch.Value[string]
}

func (term *terminal) Write(p []byte) (int, error) {
	term.screen.Update(func(s *string) { *s += string(p) })
	return len(p), nil
}

func onTerminal(h *vmtest.Host, args ...string) *terminal {
	term := &terminal{h: h, cmd: h.Command(h.Ctx, "bellows", args...)}
	term.keyboard = vmtest.Must(pty.StartWithSize(term.cmd, &pty.Winsize{Rows: 30, Cols: 100}))(h.T)
	h.T.Cleanup(func() { term.keyboard.Close() })
	go io.Copy(term, term.keyboard) //nolint:errcheck // It ends with the terminal.
	return term
}

// typeAndAwait types keys, and waits for the screen to show something.
func (term *terminal) typeAndAwait(keys, want string) {
	term.h.T.Helper()
	vmtest.Must(term.keyboard.WriteString(keys))(term.h.T)
	if screen, err := term.screen.WaitFor(term.h.Ctx, func(s string) bool {
		return strings.Contains(s, want)
	}); err != nil {
		term.h.T.Fatalf("the screen lacks %q: %q", want, screen)
	}
}
