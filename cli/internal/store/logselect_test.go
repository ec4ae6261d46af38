package store

import (
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/bellows-vm/bellows/cli/internal/backend"
)

func copyLog(t *testing.T, d VMDir, o backend.LogOptions) string {
	t.Helper()
	var out strings.Builder
	check(t, d.CopyLog(t.Context(), &out, o))
	return out.String()
}

func TestLogOptionsSelectTheSameLinesAsAModel(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		writes := rapid.SliceOfN(rapid.StringMatching(`(x|\n|y{3}\n){1,4}`), 0, 8).Draw(r, "writes")
		rotation, restart := rapid.IntRange(0, 9).Draw(r, "rotation"), rapid.IntRange(0, 9).Draw(r, "restart")
		tail, since := rapid.IntRange(-1, 6).Draw(r, "tail"), rapid.IntRange(0, 9).Draw(r, "since")
		stamps := rapid.Bool().Draw(r, "stamps")
		var got, want string
		synctest.Test(t, func(t *testing.T) {
			d, o := VMDir(t.TempDir()), backend.LogOptions{Timestamps: stamps}
			if since > 0 {
				o.Since = time.Now().Add(time.Duration(since) * time.Second)
			}
			w, err := d.LogWriter()
			check(t, err)
			var lines []string
			var times []time.Time
			for i, text := range writes {
				time.Sleep(time.Second)
				if i == restart {
					w, err = d.LogWriter()
					check(t, err)
				}
				if i == rotation {
					w.rotate()
				}
				_, _ = io.WriteString(w, text)
				for line := range strings.Lines(text) {
					if last := len(lines) - 1; last >= 0 && !strings.HasSuffix(lines[last], "\n") {
						lines[last] += line
					} else {
						lines, times = append(lines, line), append(times, time.Now())
					}
				}
			}
			if tail >= 0 {
				o.Tail = &tail
			}
			for i, line := range lines {
				if stamps {
					line = backend.Timestamp(times[i]) + line
				}
				if (tail < 0 || i >= len(lines)-tail) && !times[i].Before(o.Since) {
					want += line
				}
			}
			got = copyLog(t, d, o)
		})
		if got != want {
			r.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestALogWithoutAnIndexIsReadAndContinued(t *testing.T) {
	d, written := VMDir(t.TempDir()), time.Now().Add(-time.Hour)
	check(t, os.WriteFile(d.path(logFile), []byte("a\nb\n"), 0o600))
	check(t, os.Chtimes(d.path(logFile), written, written))
	const unknown = "0001-01-01T00:00:00.000000000Z "
	for _, added := range []string{"", "c\n"} {
		if added != "" {
			w, err := d.LogWriter()
			check(t, err)
			_, _ = io.WriteString(w, added)
		}
		for want, o := range map[string]backend.LogOptions{
			"a\nb\n" + added: {Since: written.Add(-time.Minute)},
			added:            {Since: written.Add(time.Minute)},
			unknown + "a\n" + unknown + "b\n(2.*Z c\n)?": {Timestamps: true},
		} {
			if got := copyLog(t, d, o); !regexp.MustCompile("^" + want + "$").MatchString(got) {
				t.Errorf("%+v: got %q, want %q", o, got, want)
			}
		}
	}
}

// Reading this file, which is a hole of 1 TiB, would take hours.
func TestTailReadsOnlyTheEnd(t *testing.T) {
	d := VMDir(t.TempDir())
	f, err := os.Create(d.path(logFile))
	check(t, err)
	defer f.Close()
	long := strings.Repeat("x", 200<<10) + "\n"
	_, err = f.WriteAt([]byte("\n"+long+"last"), 1<<40)
	check(t, err)
	if got := copyLog(t, d, backend.LogOptions{Tail: new(2)}); got != long+"last" {
		t.Errorf("got %d bytes", len(got))
	}
}
