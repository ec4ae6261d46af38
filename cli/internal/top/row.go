// Package top is the live view of VMs.
package top

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// historySeconds is enough for the widest terminal.
const historySeconds = 300

// row is all that is known of a VM.
type row struct {
	vm    *v1.VirtualMachine
	stats runnerapi.LiveStats
	// problem is why there are no statistics.
	problem error
	// missed counts the consecutive reports without usage.
	missed      int
	cpu, memory []point
}

// update stores a report. It keeps the last usage across a short gap, such as a migration's pause.
func (r *row) update(v runnerapi.LiveStats, problem error) {
	const maxMissed = 2
	r.missed++
	if v.Use != nil {
		r.missed = 0
	} else if r.missed <= maxMissed {
		v.Use = r.stats.Use
	}
	r.stats, r.problem = v, problem
}

// record adds a second to the history.
func (r *row) record() {
	has, use := currentSize(r.vm), cmp.Or(r.stats.Use, &runnerapi.Use{})
	add := func(to []point, p point) []point { return append(to[max(len(to)+1-historySeconds, 0):], p) }
	r.cpu = add(r.cpu, point{float64(use.CPU), float64(has.CPU)})
	r.memory = add(r.memory, point{float64(use.Memory), float64(has.Memory)})
}

func cores(m units.MilliCPU) string { return fmt.Sprintf("%.2f", float64(m)/float64(units.CPU)) }

// figures formats usage and size, joined by of.
func (r *row) figures(of string) (cpu, memory string) {
	if !awake(r.vm) {
		return "-", "-"
	}
	cpu, memory = "?", "?"
	if u := r.stats.Use; u != nil {
		cpu, memory = cores(u.CPU), format.Roughly(u.Memory)
	}
	has := currentSize(r.vm)
	return cpu + of + has.CPU.String(), memory + of + format.Roughly(has.Memory)
}

// migration describes the migration in progress, or returns "".
func (r *row) migration() (what string, percent int) {
	if phase := r.vm.Status.Phase; phase != v1.PreMigrating && phase != v1.Migrating {
		return "", 0
	}
	m := r.stats.Migration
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
		return format.OneLine(format.Decision(a.LastDecision, now))
	}
	return ""
}

// latest describes the migration in progress, or else the last scaling decision.
func (r *row) latest(now time.Time) string {
	if what, percent := r.migration(); what != "" {
		return fmt.Sprintf("migrating: %s, %d%%", what, percent)
	}
	return r.decision(now)
}

// statsTimeout is far longer than the interval between a runner's reports.
const statsTimeout = 15 * time.Second

// streamStats passes a VM's live statistics to each until that returns false.
func streamStats(
	ctx context.Context, b backend.Backend, vm *v1.VirtualMachine, each func(runnerapi.LiveStats) bool,
) error {
	conn, err := b.Runner(vm).Dial(ctx, runnerapi.LiveStatsPath)
	if err != nil {
		return fmt.Errorf("cannot read the usage of %s: %w", vm.Name, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for {
		var v runnerapi.LiveStats
		_ = conn.SetReadDeadline(time.Now().Add(statsTimeout))
		if err := conn.ReadJSON(&v); err != nil {
			return fmt.Errorf("cannot read the usage of %s: %w", vm.Name, runnerapi.Cause(err))
		}
		if !each(v) {
			return nil
		}
	}
}

// awake reports whether a VM is running and not suspended.
func awake(vm *v1.VirtualMachine) bool { return vm.Status.Phase.Live() && !vm.Status.Asleep() }

// currentSize returns the size that the guest has confirmed.
func currentSize(vm *v1.VirtualMachine) runnerapi.Size {
	if !awake(vm) || vm.Status.MemorySize == nil {
		return runnerapi.Size{}
	}
	return runnerapi.Size{CPU: vm.Status.CPUs.Milli(), Memory: units.Bytes(vm.Status.MemorySize.Value())}
}
