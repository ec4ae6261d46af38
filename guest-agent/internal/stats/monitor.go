package stats

import (
	"cmp"
	"sync"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

// monitor is one run of a Source. The waker triggers its polls, and so does the idle timer while the guest is idle.
type monitor struct {
	source    *Source
	send      func(guestapi.Signals) error
	sinceBoot func() time.Duration
	idleTimer *idleTimer

	mu      sync.Mutex
	sampler *sampler
	idle    idleDelay
	// err ends the run, at the waker's next call.
	err error
}

func (m *monitor) isIdle() bool { return m.idle != idleDelay{} }

func (m *monitor) onWake(alarm bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err != nil {
		return m.err
	}
	was := m.isIdle()
	wait := m.poll(alarm)
	if m.isIdle() && !was {
		m.idleTimer.start(m.idle)
	}
	return cmp.Or(m.err, m.source.waker.SetTimer(wait))
}

func (m *monitor) onIdleTimer() idleDelay {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isIdle() {
		wait := m.poll(false)
		if !m.isIdle() {
			m.err = cmp.Or(m.err, m.source.waker.SetTimer(wait))
		}
	}
	return m.idle
}

// poll samples the guest, and returns the time until the waker's next call.
func (m *monitor) poll(alarm bool) time.Duration {
	now, news := m.sinceBoot(), true
	if m.sampler == nil {
		m.sampler = newSampler(m.source.files, m.source.bootMemory, now)
	} else {
		news = m.sampler.poll(now, alarm)
	}
	m.idle = m.sampler.idleDelay()
	m.err = m.source.files.err
	if news && m.err == nil {
		m.err = m.send(m.sampler.sent)
	}
	switch {
	case m.err != nil:
		m.idle = idleDelay{}
		return time.Millisecond
	case m.isIdle():
		return max(m.sampler.schedule.activityDue()-now, time.Millisecond)
	default:
		return m.sampler.schedule.wait(now)
	}
}

// close stops the idle timer from using the source, which may be closed next.
func (m *monitor) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.idle = idleDelay{}
	m.idleTimer.close()
}
