package vm

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"
)

func TestTheTextArrivesByteForByte(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("OUT", filepath.Join(dir, "out"))
	// More than an argument can hold.
	text := strings.Repeat("é $(a) `b` \\ %s '\"\r\n", 10000)
	core, logs := observer.New(zap.InfoLevel)
	if err := runInitScript(t.Context(), "cat >$OUT <<'END'\n"+text+"END\necho done", dir, zap.New(core)); err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(os.Getenv("OUT")); string(got) != text {
		t.Errorf("the text differs: %v", err)
	}
	if all := logs.All(); len(all) != 1 || all[0].ContextMap()["output"] != "done" {
		t.Errorf("logged %v", all)
	}
}

func TestAFailureHasTheCodeAndTheLastOutput(t *testing.T) {
	err := runInitScript(t.Context(), "seq 100; printf oops >&2; exit 3", t.TempDir(), zap.NewNop())
	if want := "the initScript exited with code 3; its last output: 99 | 100 | oops"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestAStopEndsIt(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	core, _ := observer.New(zap.InfoLevel)
	log := zap.New(core, zap.Hooks(func(zapcore.Entry) error { stop(); return nil }))
	if err := runInitScript(ctx, "trap '' TERM; echo started; sleep 9999", t.TempDir(),
		log); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
