// Package postgres keeps the caches of a Postgres in the guest in step with the VM's size.
// It needs no configuration, and nothing waits for it without a deadline.
package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

const (
	firstRetry = 250 * time.Millisecond
	// slowestRetry bounds how long a server that has just started goes untuned.
	slowestRetry = 30 * time.Second
	// slowestRefusedRetry is longer, because the server logs every refusal.
	slowestRefusedRetry = 15 * time.Minute
)

var (
	errNoServer = errors.New("no Postgres is running")
	errRefused  = errors.New("no role may change its settings")
)

// Tuner applies the newest Caches, and keeps trying until it has.
type Tuner struct {
	// apply makes one attempt, and says what is then in force.
	apply func(guestapi.Caches) (string, error)
	state watch.Value[state]
}

type state struct {
	want *guestapi.Caches
	// order is that of the request that gave want.
	order uint64
	// asked counts the calls for an attempt. The last attempt answered tried, and ended in err.
	asked, tried int
	err          error
	description  string
}

func (s state) applied() bool { return s.tried == s.asked && s.err == nil }

// settled means that there is nothing to wait for.
func (s state) settled() bool {
	return s.want == nil || s.applied() || s.tried == s.asked &&
		(errors.Is(s.err, errNoServer) || errors.Is(s.err, errRefused))
}

// NewTuner returns a tuner for a workload with that environment, whose processes are listed in
// the directory that procDir returns. It works while Run does.
func NewTuner(env []string, procDir func() string) *Tuner {
	c := &client{env: env, find: findServers, isLocal: func(pid uint32) bool { return isLocalBackend(procDir(), pid) }}
	return &Tuner{apply: c.apply}
}

// Set replaces what is wanted, unless a call with a higher order has done so, and waits for
// the result. It returns a line on the caches, which is empty if there is no Postgres.
func (t *Tuner) Set(ctx context.Context, order uint64, want *guestapi.Caches, wait time.Duration) string {
	t.state.Update(func(s *state) {
		if order < s.order {
			return
		}
		same := want != nil && s.want != nil && *want == *s.want
		// Someone who waits should not wait out the back-off.
		if !same || wait > 0 && s.tried == s.asked && s.err != nil {
			s.asked++
		}
		s.want, s.order = want, order
	})
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	s, _ := t.state.WaitFor(ctx, state.settled)
	if s.want == nil {
		return ""
	}
	return s.description
}

// Run makes the attempts, one at a time, until ctx ends.
func (t *Tuner) Run(ctx context.Context) {
	var delay time.Duration
	for {
		s, err := t.state.WaitFor(ctx, func(s state) bool { return s.want != nil && !s.applied() })
		if err != nil || ctx.Err() != nil {
			return
		}
		if s.tried != s.asked {
			delay = 0
		}
		description, err := t.apply(*s.want)
		if err != nil && !errors.Is(err, errNoServer) {
			description = "Postgres is not tuned for " + s.want.Memory.String() + " yet: " + err.Error()
		}
		t.state.Update(func(now *state) { now.tried, now.err, now.description = s.asked, err, description })
		if err != nil {
			delay = nextRetry(delay, err)
			pause, cancel := context.WithTimeout(ctx, delay)
			_, _ = t.state.WaitFor(pause, func(now state) bool { return now.asked != s.asked })
			cancel()
		}
	}
}

func nextRetry(last time.Duration, err error) time.Duration {
	if errors.Is(err, errRefused) {
		return min(max(4*last, 16*firstRetry), slowestRefusedRetry)
	}
	return min(max(2*last, firstRetry), slowestRetry)
}
