package signals

import (
	"cmp"
	"sync"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

// follower is one run of a Source. The waker calls for its looks, and at rest the rester too.
type follower struct {
	source    *Source
	send      func(guestapi.Signals) error
	sinceBoot func() time.Duration
	rester    *rester

	mu      sync.Mutex
	sampler *sampler
	rest    rest
	// err ends the run, at the waker's next call.
	err error
}

func (f *follower) resting() bool { return f.rest != rest{} }

func (f *follower) onWake(alarm bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err != nil {
		return f.err
	}
	was := f.resting()
	wait := f.look(alarm)
	if f.resting() && !was {
		f.rester.start(f.rest)
	}
	return cmp.Or(f.err, f.source.waker.SetTimer(wait))
}

func (f *follower) onStir() rest {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.resting() {
		if wait := f.look(false); !f.resting() {
			f.err = cmp.Or(f.err, f.source.waker.SetTimer(wait))
		}
	}
	return f.rest
}

// look returns the time until the waker's next call.
func (f *follower) look(alarm bool) time.Duration {
	now, news := f.sinceBoot(), true
	if f.sampler == nil {
		f.sampler = newSampler(f.source.files, f.source.bootMemory, now)
	} else {
		news = f.sampler.look(now, alarm)
	}
	f.rest = f.sampler.rest()
	f.err = f.source.files.err
	if news && f.err == nil {
		f.err = f.send(f.sampler.sent)
	}
	switch {
	case f.err != nil:
		f.rest = rest{}
		return time.Millisecond
	case f.resting():
		return max(f.sampler.schedule.activityDue()-now, time.Millisecond)
	default:
		return f.sampler.schedule.wait(now)
	}
}

// close keeps the rester from the source, which may be closed next.
func (f *follower) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rest = rest{}
	f.rester.close()
}
