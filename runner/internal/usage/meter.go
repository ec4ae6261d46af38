// Package usage tracks what a VM is given and what it uses. A Meter accounts for its time and CPUs, and keeps the
// billing records until a driver acknowledges them. A Gauge turns the guest's signals into its recent load and history.
package usage

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// window is the length of a record while the driver keeps up.
	window = time.Minute
	// maxRecords, and one more at the VM's end, fit in a pod's termination message. Windows double
	// while records wait, so these span 34 hours. After that the last window stays open.
	maxRecords = 12

	second    units.Millis = 1000
	cpuSecond              = int64(second) * int64(units.CPU)
)

// Instant is a time on two clocks. Amounts come from Clock, which is monotonic and migrates with the VM, so a wall
// clock that jumps, or differs between hosts, affects only the timestamps.
type Instant struct {
	Clock units.Millis
	Wall  time.Time
}

// MeterState is a meter's whole state. No method changes its receiver.
type MeterState struct {
	Boot string `json:"boot"`
	// Closed is the number of the latest record.
	Closed  int64                   `json:"closed"`
	Records []runnerapi.UsageRecord `json:"records,omitempty"`

	// CPU is what the VM has had since Clock. It is zero while the VM does not run.
	CPU   units.MilliCPU `json:"milliCPU"`
	Clock units.Millis   `json:"clockMs"`

	// Since is the start of the open window. Active and Compute (millicores times milliseconds) are in no record yet.
	Since   time.Time    `json:"since"`
	Active  units.Millis `json:"activeMs"`
	Compute int64        `json:"compute"`
}

// Advance accounts for the time up to now. From then on the VM has cpu.
func (s MeterState) Advance(now Instant, cpu units.MilliCPU) MeterState {
	if s.CPU == 0 && s.empty() {
		s.Since = s.stamp(now)
	}
	if elapsed := now.Clock - s.Clock; elapsed > 0 && s.CPU > 0 {
		s.Active += elapsed
		s.Compute += int64(elapsed) * int64(s.CPU)
	}
	s.Clock, s.CPU = max(s.Clock, now.Clock), cpu
	return s
}

// Tick closes the open window if it is due. Windows end on the minute.
func (s MeterState) Tick(now Instant) MeterState {
	s = s.Advance(now, s.CPU)
	due := s.Since.Truncate(window).Add(window << max(len(s.Records)-1, 0))
	// A wall clock that has been set back must not delay the records.
	overdue := s.Active.Duration() > due.Sub(s.Since)+window
	if now.Wall.Before(due) && !overdue {
		return s
	}
	return s.Flush(now)
}

// Flush closes the open window, unless there are maxRecords already.
func (s MeterState) Flush(now Instant) MeterState {
	s = s.Advance(now, s.CPU)
	if len(s.Records) >= maxRecords {
		return s
	}
	return s.close(now)
}

// End closes the last window.
func (s MeterState) End(now Instant) MeterState { return s.Advance(now, 0).close(now) }

// Acknowledge forgets the records that a receipt covers.
func (s MeterState) Acknowledge(r runnerapi.UsageReceipt) MeterState {
	for r.Boot == s.Boot && len(s.Records) > 0 && s.Records[0].Number <= r.Through {
		s.Records = s.Records[1:]
	}
	return s
}

func (s MeterState) empty() bool { return s.Active < second && s.Compute < cpuSecond }

// stamp never goes back, so windows do not overlap.
func (s MeterState) stamp(now Instant) time.Time {
	if t := now.Wall.Truncate(time.Second).UTC(); t.After(s.Since) {
		return t
	}
	return s.Since
}

func (s MeterState) close(now Instant) MeterState {
	if s.empty() {
		return s
	}
	s.Closed++
	r := runnerapi.UsageRecord{
		Number: s.Closed, Start: s.Since, Stop: s.stamp(now), ActiveSeconds: int64(s.Active / second),
		CPUSeconds: s.Compute / cpuSecond,
	}
	s.Records = append(slices.Clip(s.Records), r)
	s.Since, s.Active, s.Compute = r.Stop, s.Active%second, s.Compute%cpuSecond
	return s
}

// Meter runs a MeterState on the host's clocks. It is safe for concurrent use, and does nothing before Start.
type Meter struct {
	// Report receives the records at Start, and whenever they change.
	Report func(boot string, records []runnerapi.UsageRecord)

	mu    sync.Mutex
	state MeterState
	// epoch is when the state's clock would have started, had it always run here.
	epoch time.Time
	timer *time.Timer
	// size is what the guest has confirmed, whether or not it runs.
	size                units.MilliCPU
	paused, held, ended bool
}

// Start continues from a state that was current at that time, or begins a new boot if from is nil.
func (m *Meter) Start(from *MeterState, at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = MeterState{Boot: rand.Text()[:20]}
	if from != nil {
		m.state = *from
	}
	m.epoch = at.Add(-m.state.Clock.Duration())
	m.state = m.state.Advance(m.now(), m.size)
	m.timer = time.AfterFunc(untilNextWindow(), m.tick)
	m.Report(m.state.Boot, m.state.Records)
}

// Resize records the CPU that the guest has confirmed.
func (m *Meter) Resize(cpu units.MilliCPU) { m.step(func() { m.size = cpu }, nil) }

// Pause closes the open window, and counts nothing until Resume.
func (m *Meter) Pause() { m.step(func() { m.paused = true }, MeterState.Flush) }

// Resume undoes Pause.
func (m *Meter) Resume() { m.step(func() { m.paused = false }, nil) }

// Hold returns the state for a migration's target. That runner may then number the next record, so this one keeps
// counting but closes no window until Release or End.
func (m *Meter) Hold() MeterState {
	var offered MeterState
	m.step(nil, func(s MeterState, now Instant) MeterState {
		offered, m.held = s.Flush(now), true
		return offered
	})
	return offered
}

// Release undoes Hold after a failed migration.
func (m *Meter) Release() { m.step(func() { m.held = false }, MeterState.Tick) }

// Clock reads the clock that amounts are measured on.
func (m *Meter) Clock() units.Millis {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.now().Clock
}

// End closes the last window of a VM that has ended here.
func (m *Meter) End() { m.step(func() { m.ended, m.held = true, false }, MeterState.End) }

// Acknowledge forgets the records that a driver has delivered.
func (m *Meter) Acknowledge(r runnerapi.UsageReceipt) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.set(m.state.Acknowledge(r))
}

func (m *Meter) tick() {
	m.step(func() {
		if !m.ended {
			m.timer.Reset(untilNextWindow())
		}
	}, MeterState.Tick)
}

// step runs event, accounts for the time up to now, and lets closing close a window.
func (m *Meter) step(event func(), closing func(MeterState, Instant) MeterState) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if event != nil {
		event()
	}
	if m.state.Boot == "" {
		return
	}
	now, cpu := m.now(), m.size
	if m.paused || m.ended {
		cpu = 0
	}
	next := m.state.Advance(now, cpu)
	if closing != nil && !m.held {
		next = closing(next, now)
	}
	m.set(next)
}

func (m *Meter) set(next MeterState) {
	changed := next.Closed != m.state.Closed || len(next.Records) != len(m.state.Records)
	m.state = next
	if changed {
		m.Report(next.Boot, next.Records)
	}
}

func (m *Meter) now() Instant {
	now := time.Now()
	return Instant{Clock: units.ToMillis(now.Sub(m.epoch)), Wall: now}
}

func untilNextWindow() time.Duration { return time.Until(time.Now().Truncate(window).Add(window)) }
