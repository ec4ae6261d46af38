package qemu_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// flood writes 1 MiB, and returns it.
func flood(tail *qemu.Tail) string {
	var all strings.Builder
	for i := range 1024 {
		fmt.Fprintf(io.MultiWriter(tail, &all), "%1023d\n", i)
	}
	return all.String()
}

func TestTailKeepsABoundedEnd(t *testing.T) {
	var tail qemu.Tail
	all := flood(&tail)
	if got := tail.String(); !strings.HasSuffix(all, got) || len(got) < 64<<10 || len(got) > 129<<10 {
		t.Errorf("kept %d bytes, ending in %q", len(got), got[max(len(got)-8, 0):])
	}
}

func TestFollow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tail qemu.Tail
		r, w := io.Pipe()
		next := func() string {
			buf := make([]byte, 2<<20)
			n, _ := r.Read(buf)
			return string(buf[:n])
		}
		fmt.Fprint(&tail, "before")
		go tail.Follow(t.Context(), w)
		if got := next(); got != "before" {
			t.Errorf("first got %q", got)
		}
		fmt.Fprint(&tail, "after")
		synctest.Wait()
		// The follower is stuck in its write now, which must not hold up the flood.
		all := flood(&tail)
		if got := next(); got != "after" {
			t.Errorf("then got %.20q", got)
		}
		if got := next(); len(got) < 64<<10 || !strings.HasSuffix(all, got) {
			t.Errorf("after the flood got %d bytes", len(got))
		}
	})
}
