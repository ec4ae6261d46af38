package cachedir

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func write(name string) func(*Draft) error {
	return func(d *Draft) error { return os.WriteFile(filepath.Join(d.Out, name), nil, 0o600) }
}

func wantNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range entries {
		got = append(got, e.Name())
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", dir, diff)
	}
}

func TestEnsureFillsOnceForManyCallers(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "thing")
	var fills atomic.Int32
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			err := Ensure(t.Context(), dir, io.Discard, func(d *Draft) error {
				fills.Add(1)
				return write("file")(d)
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if got := fills.Load(); got != 1 {
		t.Errorf("filled %d times", got)
	}
	wantNames(t, dir, "file")
	wantNames(t, filepath.Dir(dir), ".thing.lock", "thing")
}

func TestFailureLeavesNothing(t *testing.T) {
	parent := t.TempDir()
	failure := errors.New("disk full")
	err := Ensure(t.Context(), filepath.Join(parent, "thing"), io.Discard, func(d *Draft) error {
		return errors.Join(write("half")(d), failure)
	})
	if !errors.Is(err, failure) {
		t.Errorf("got %v, want %v", err, failure)
	}
	wantNames(t, parent, ".thing.lock")
}

func TestDraftOfKilledProcessIsDiscarded(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "thing")
	killed, err := Begin(t.Context(), dir, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(write("half")(killed), killed.lock.Unlock()); err != nil {
		t.Fatal(err)
	}
	if err := Ensure(t.Context(), dir, io.Discard, write("whole")); err != nil {
		t.Fatal(err)
	}
	wantNames(t, dir, "whole")
}

func TestCommitReplacesAndPublishes(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "thing")
	if err := Ensure(t.Context(), dir, io.Discard, write("old")); err != nil {
		t.Fatal(err)
	}
	d, err := Begin(t.Context(), dir, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(write("new")(d), os.Mkdir(filepath.Join(d.Out, "sub"), 0o700)); err != nil {
		t.Fatal(err)
	}
	wantNames(t, dir, "old")
	if err := errors.Join(d.Commit(), d.Close()); err != nil {
		t.Fatal(err)
	}
	wantNames(t, dir, "new", "sub")
	for name, want := range map[string]fs.FileMode{"new": 0o644, "sub": 0o755} {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		if got := info.Mode().Perm(); got != want {
			t.Errorf("%s has mode %v, want %v", name, got, want)
		}
	}
}

func TestCancelledWaiterLeavesTheOpenDraftAlone(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "thing")
	first, err := Begin(t.Context(), dir, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var progress strings.Builder
	if _, err := Begin(ctx, dir, &progress); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	if want := "Waiting for another process that is building " + dir + "\n"; progress.String() != want {
		t.Errorf("progress is %q, want %q", &progress, want)
	}
	if err := first.Commit(); err != nil {
		t.Error(err)
	}
}

func TestKeyKeepsInputsApart(t *testing.T) {
	if Key("ab", "c") == Key("a", "bc") {
		t.Error("different inputs have one key")
	}
}
