package convert

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// Reporter prints one line per build step, with a progress bar on a terminal. Its zero value is quiet.
type Reporter struct {
	out      io.Writer
	terminal bool
}

// NewReporter reports to out, which may be nil.
func NewReporter(out io.Writer) Reporter {
	f, ok := out.(*os.File)
	return Reporter{out: out, terminal: ok && term.IsTerminal(int(f.Fd()))}
}

// Step announces a step.
func (r Reporter) Step(format string, args ...any) {
	if r.out != nil {
		fmt.Fprintf(r.out, format+"\n", args...)
	}
}

// Log returns a writer for the output of another program.
func (r Reporter) Log() io.Writer {
	if r.out == nil {
		return io.Discard
	}
	return r.out
}

// Transfer announces a step that moves size bytes, or an unknown number if size is 0.
// Writes to meter advance it, and done ends it.
func (r Reporter) Transfer(title string, size int64) (meter io.Writer, done func()) {
	if !r.terminal || size <= 0 {
		r.Step("%s", title)
		return io.Discard, func() {}
	}
	bar := progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(r.out),
		progressbar.OptionSetDescription(title),
		progressbar.OptionSetWidth(20),
		progressbar.OptionShowBytes(true),
		progressbar.OptionUseIECUnits(true),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionThrottle(100*time.Millisecond))
	return barWriter{bar}, func() { r.Step("") }
}

// barWriter ignores errors, so that a closed terminal or a wrong size does not fail the build.
type barWriter struct{ bar *progressbar.ProgressBar }

func (l barWriter) Write(p []byte) (int, error) {
	_ = l.bar.Add(len(p))
	return len(p), nil
}
