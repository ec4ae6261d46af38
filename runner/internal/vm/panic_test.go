package vm

import (
	"strings"
	"testing"
)

func TestATraceHasItsCauseAndNoShellSession(t *testing.T) {
	const session = "[    0.1] old\n/ # echo hunter2\nhunter2\n"
	for _, want := range []string{
		"[    5.1] BUG: bad page\n[    5.2] Call Trace:\n[    5.3] " + panicMarker + "Fatal\n[    5.4] end",
		"panic: nil map\n\ngoroutine 1 [running]:\n[    5.3] " + panicMarker + "Attempted to kill init!\n[    5.4] end",
		panicMarker + "without times\nCall Trace:",
	} {
		console := strings.ReplaceAll(session+want+"\n", "\n", "\r\n")
		if got := strings.Join(panicTrace(console), "\n"); got != want {
			t.Errorf("got:\n%s\nwant:\n%s", got, want)
		}
	}
}
