package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/bellows-vm/bellows/e2e/internal/pgbench"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const columns = 80

// style is a parameter of ANSI's "select graphic rendition".
type style string

const (
	bold  style = "1"
	faint style = "2"
	green style = "32"
	cyan  style = "36"
)

// screen prints the demo, a line at a time, so that it reads the same in a log.
type screen struct {
	out    io.Writer
	colour bool
}

func newScreen(out *os.File) screen {
	return screen{out, term.IsTerminal(int(out.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

func (s screen) paint(with style, text string) string {
	if !s.colour {
		return text
	}
	return "\x1b[" + string(with) + "m" + text + "\x1b[0m"
}

func (s screen) paragraph(text string) { fmt.Fprintf(s.out, "\n%s\n", s.paint(bold, text)) }

func (s screen) note(text string) { fmt.Fprintln(s.out, s.paint(faint, text)) }

// begin announces a step and its command, which it folds as a shell would accept it.
func (s screen) begin(title, program string, args ...string) {
	s.paragraph(title)
	const continued = ` \`
	line := "  $ " + program
	for _, arg := range args {
		if strings.Contains(arg, " ") {
			arg = strconv.Quote(arg)
		}
		if len(line+" "+arg+continued) > columns {
			fmt.Fprintln(s.out, s.paint(cyan, line+continued))
			line = "     "
		}
		line += " " + arg
	}
	fmt.Fprintln(s.out, s.paint(cyan, line))
}

func (s screen) done(took time.Duration, outcome string) {
	fmt.Fprintf(s.out, "  %s  %s\n", s.paint(green, fmt.Sprintf("✓ %.2f s", took.Seconds())), outcome)
}

// span is the time that a step took.
type span struct {
	label        string
	began, ended time.Time
}

func (sp span) count(commits []time.Time) (n int) {
	for _, at := range commits {
		if at.After(sp.began) && !at.After(sp.ended) {
			n++
		}
	}
	return n
}

func (s screen) summary(seen pgbench.Result, spans []span) {
	s.paragraph(fmt.Sprintf("The client, on one connection: %d transactions committed, %d failed",
		len(seen.Commits), seen.Failed))
	for _, sp := range spans {
		fmt.Fprintf(s.out, "  %-8s %6d committed, longest gap %4d ms\n",
			sp.label, sp.count(seen.Commits), seen.LongestGap(sp.began, sp.ended).Milliseconds())
	}
	fmt.Fprintln(s.out)
}

func (s screen) machine(m *v1.MachineStatus) {
	how := "software emulation, as KVM is not usable here"
	if m.Accelerator == "kvm" {
		how = "KVM"
	}
	s.note(fmt.Sprintf("This ran on QEMU %s under %s.", m.QEMUVersion, how))
}
