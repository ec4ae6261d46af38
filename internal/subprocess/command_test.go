package subprocess

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestRunReturnsOnlyStandardOutput(t *testing.T) {
	c := Command{Dir: "/", Env: []string{"WORD=hello"}}
	got, err := c.Run(t.Context(), "sh", "-c", `echo "$WORD $PWD"; echo noise >&2`)
	if got != "hello /\n" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestErrors(t *testing.T) {
	for want, argv := range map[string][]string{
		"sh: exit status 3\n  no\n  room": {"sh", "-c",
			`echo noise; printf 'no\nroom\n' >&2; exit 3`},
		"sh: exit status 1\n  hunk failed":                                        {"sh", "-c", "echo hunk failed; exit 1"},
		`exec: "no-such-program": executable file not found in $PATH: install it`: {"no-such-program"},
	} {
		if _, err := Run(t.Context(), argv[0], argv[1:]...); err == nil || err.Error() != want {
			t.Errorf("%q: got %v, want %q", argv, err, want)
		}
	}
}

func TestAnErrorKeepsOnlyTheLastLinesOfOutput(t *testing.T) {
	output := strings.Repeat("early\n", 5) + strings.Repeat("late\n", errorLines)
	_, err := Run(t.Context(), "sh", "-c", `printf %s "$0"; exit 1`, output)
	if want := "sh: exit status 1" + strings.Repeat("\n  late", errorLines); err == nil || err.Error() != want {
		t.Errorf("got %q, want %q", err, want)
	}
}

func TestCancelStopsGrandchildren(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := Run(ctx, "sh", "-c", `tail -f /dev/null 3>"$0" & wait`, fifo)
		result <- err
	}()

	// The pipe opens when the grandchild starts, and ends when it does.
	pipe, err := os.Open(fifo)
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	cancel()
	if err := pipe.SetReadDeadline(time.Now().Add(10 * time.Second)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(pipe); err != nil {
		t.Errorf("the grandchild lives on: %v", err)
	}
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
}
