package main

import (
	"math"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/simulate"
)

// baseline is a model of NeonVM's autoscaler, from what is published of it. It was not run.
//
// CPU follows the one-minute load average, which is read every 5 s with the memory in use.
// Between readings memory is sampled every 100 ms, averaged over 500 ms, and raised by one
// unit at most once a second. CPU and memory move together. In its favour, its writes to the
// API server take no time, and a guest that is short of CPU shows a whole number of tasks.
type baseline struct {
	now, raisedAt, goalAt time.Duration
	loadAverage           float64
	samples               [5]units.Bytes
	has, goal             int
}

const (
	unitCPU, unitMemory = units.CPU / 4, units.GiB
	maxUnits            = 16
)

func (b *baseline) size() runnerapi.Size {
	return runnerapi.Size{CPU: units.MilliCPU(b.has) * unitCPU, Memory: units.Bytes(b.has) * unitMemory}
}

func (b *baseline) step(l simulate.Load) (has, reserved runnerapi.Size) {
	b.now += simulate.Tick
	goal, size := b.goal, b.size()
	used := min(l.Memory+simulate.Overhead, size.Memory)
	unitsFor := func(memory units.Bytes) int { return int(math.Ceil(float64(memory) / 0.75 / float64(unitMemory))) }

	if b.now%(100*time.Millisecond) == 0 {
		copy(b.samples[:], append(b.samples[1:], used))
		var sum units.Bytes
		for _, sample := range b.samples {
			sum += sample
		}
		if unitsFor(sum/units.Bytes(len(b.samples))) > b.has && b.now >= b.raisedAt+time.Second {
			goal, b.raisedAt = max(goal, b.has+1), b.now
		}
	}
	if b.now%(5*time.Second) == 0 {
		tasks := l.CPU
		if tasks > float64(size.CPU)/float64(units.CPU) {
			tasks = math.Ceil(tasks)
		}
		b.loadAverage = tasks + (b.loadAverage-tasks)*math.Exp(-5.0/60)
		wanted := max(int(math.Ceil(b.loadAverage/0.9*float64(units.CPU/unitCPU))), unitsFor(used))
		if wanted > goal || b.now >= b.raisedAt+5*time.Second {
			goal = wanted
		}
	}
	goal = min(max(goal, 1), maxUnits)
	if goal != b.goal {
		b.goal, b.goalAt = goal, b.now
	}
	if b.now >= b.goalAt+simulate.ResizeTime {
		b.has = b.goal
	}
	return b.size(), b.size()
}
