package usage

import (
	"crypto/rand"
	"sync"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Meter runs a State on the host's clocks. It is safe for concurrent use, and does nothing
// before Start.
type Meter struct {
	// Report is told of the records at Start, and whenever they change.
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

// Start goes on from a state that was true at some time, or begins a new boot if from is nil.
func (m *Meter) Start(from *MeterState, at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = (MeterState{Boot: rand.Text()[:20]})
	if from != nil {
		m.state = *from
	}
	m.epoch = at.Add(-m.state.Clock.Duration())
	m.state = m.state.Advance(m.now(), m.size)
	m.timer = time.AfterFunc(untilNextWindow(), m.tick)
	m.Report(m.state.Boot, m.state.Records)
}

// Resize takes the CPU that the guest has confirmed.
func (m *Meter) Resize(cpu units.MilliCPU) { m.step(func() { m.size = cpu }, nil) }

// Pause closes the open window, and counts nothing until Resume.
func (m *Meter) Pause() { m.step(func() { m.paused = true }, MeterState.Flush) }

// Resume follows a Pause.
func (m *Meter) Resume() { m.step(func() { m.paused = false }, nil) }

// Hold returns the state for a migration's target. From then on that runner may number the
// next record, so this one closes none until Release or End. It goes on counting.
func (m *Meter) Hold() MeterState {
	var offered MeterState
	m.step(nil, func(s MeterState, now Instant) MeterState {
		offered, m.held = s.Flush(now), true
		return offered
	})
	return offered
}

// Release follows a Hold, if the VM has stayed.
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

// step notes what has happened, accounts for the time up to it, and lets closing close a window.
func (m *Meter) step(happened func(), closing func(MeterState, Instant) MeterState) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if happened != nil {
		happened()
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
