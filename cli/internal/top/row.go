package top

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// remembered is the seconds of history, which are enough for the widest terminal.
const remembered = 300

// row is all that is known of a VM.
type row struct {
	vm     *v1.VirtualMachine
	vitals runnerapi.LiveStats
	// problem is why there are no vitals.
	problem error
	// missed counts the latest vitals in a row that had no use.
	missed      int
	cpu, memory []point
}

// hear keeps the last use over a short silence, such as a migration's.
func (r *row) hear(v runnerapi.LiveStats, problem error) {
	const forgiven = 2
	r.missed++
	if v.Use != nil {
		r.missed = 0
	} else if r.missed <= forgiven {
		v.Use = r.vitals.Use
	}
	r.vitals, r.problem = v, problem
}

// record adds a second to the history.
func (r *row) record() {
	has, use := given(r.vm), cmp.Or(r.vitals.Use, &runnerapi.Use{})
	add := func(to []point, p point) []point { return append(to[max(len(to)+1-remembered, 0):], p) }
	r.cpu = add(r.cpu, point{float64(use.CPU), float64(has.CPU)})
	r.memory = add(r.memory, point{float64(use.Memory), float64(has.Memory)})
}

func cores(m units.MilliCPU) string { return fmt.Sprintf("%.2f", float64(m)/float64(units.CPU)) }

// figures gives use against size.
func (r *row) figures(of string) (cpu, memory string) {
	if !awake(r.vm) {
		return "-", "-"
	}
	cpu, memory = "?", "?"
	if u := r.vitals.Use; u != nil {
		cpu, memory = cores(u.CPU), format.Roughly(u.Memory)
	}
	has := given(r.vm)
	return cpu + of + has.CPU.String(), memory + of + format.Roughly(has.Memory)
}

// migration is "" unless one is under way.
func (r *row) migration() (what string, percent int) {
	if phase := r.vm.Status.Phase; phase != v1.PreMigrating && phase != v1.Migrating {
		return "", 0
	}
	m := r.vitals.Migration
	if m == nil {
		return "preparing", 0
	}
	transfer := func(t runnerapi.Transfer) v1.Transfer {
		return v1.Transfer{Remaining: int64(t.Remaining), Total: int64(t.Total)}
	}
	what, percent = format.Copying(transfer(m.RAM), transfer(m.Disk))
	return cmp.Or(what, string(m.Step)), percent
}

func (r *row) decision(now time.Time) string {
	if a := r.vm.Status.Autoscaling; a != nil && a.LastDecision != nil {
		return oneLine(format.Decision(a.LastDecision, now))
	}
	return ""
}

// latest is the migration, or else the decision.
func (r *row) latest(now time.Time) string {
	if what, percent := r.migration(); what != "" {
		return fmt.Sprintf("migrating: %s, %d%%", what, percent)
	}
	return r.decision(now)
}

// oneLine keeps a message, which may quote a guest, from steering the terminal.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
