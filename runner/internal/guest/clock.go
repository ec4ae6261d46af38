package guest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	seedSize = 32
	// driftInterval is the time between checks of the guest's clock, which lacks the host's NTP corrections.
	driftInterval = time.Minute
	// stepThreshold is the offset from which the clock is stepped. Slewing that much takes half an hour.
	stepThreshold = time.Second
	// maxRoundTrip is the longest round trip after which an agent without OpTime is sent the time. It cannot tell a late
	// message from a clock that is ahead.
	maxRoundTrip = 100 * time.Millisecond
)

// Freeze freezes the workload until SetClock, which must follow even if this fails. It does not sync the guest's file
// systems, which would keep clients waiting.
func (a *Agent) Freeze(ctx context.Context) error {
	_, err := a.Call(ctx, guestapi.Request{Op: guestapi.OpFreeze, SkipSync: true})
	return err
}

// Sync writes the guest's caches to its disks. An agent of an earlier release refuses.
func (a *Agent) Sync(ctx context.Context) error {
	_, err := a.Call(ctx, guestapi.Request{Op: guestapi.OpSync})
	return err
}

// SetClock corrects the guest's clock after a pause, and thaws the workload. A new session does so by itself. If ctx
// ends first, a frozen workload is still thawed once the guest answers.
func (a *Agent) SetClock(ctx context.Context) error {
	streams := a.streams.Get()
	if streams == nil || a.identity.Get() != nil {
		return nil
	}
	if !a.frozen.Swap(false) {
		return a.sendClock(ctx, streams)
	}
	answered, thawed := a.expectClock(), make(chan error, 1)
	go func() {
		defer answered()
		thawed <- a.sendClock(context.WithoutCancel(ctx), streams)
	}()
	select {
	case err := <-thawed:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// expectClock delays any freeze until answered is called.
func (a *Agent) expectClock() (answered func()) {
	a.lateClocks.Update(func(n *int) { *n++ })
	return func() { a.lateClocks.Update(func(n *int) { *n-- }) }
}

func newSeed() []byte {
	seed := make([]byte, seedSize)
	rand.Read(seed)
	return seed
}

func (a *Agent) setClock(ctx context.Context, streams guestapi.Streams) error {
	a.frozen.Store(false)
	return a.sendClock(ctx, streams)
}

func (a *Agent) sendClock(ctx context.Context, streams guestapi.Streams) error {
	_, err := a.callOnce(ctx, streams, guestapi.Request{Op: guestapi.OpClock, Time: time.Now(), Seed: newSeed()})
	if err != nil {
		return fmt.Errorf("set the guest's clock: %w", err)
	}
	return nil
}

// syncClock corrects drift until ctx ends. It sets no deadline, so a slow guest has at most one such request open.
func (a *Agent) syncClock(ctx context.Context, streams guestapi.Streams, log *zap.Logger) {
	for reported := false; backoff.Sleep(ctx, driftInterval); {
		err := a.correctDrift(ctx, streams)
		// Any other error is reported by the session.
		if _, refused := errors.AsType[*guestapi.Error](err); refused && !reported {
			log.Warn("cannot correct the drift of the guest's clock", zap.Error(err))
			reported = true
		}
	}
}

func (a *Agent) correctDrift(ctx context.Context, streams guestapi.Streams) error {
	sent := time.Now()
	reply, err := a.callOnce(ctx, streams, guestapi.Request{Op: guestapi.OpTime})
	received := time.Now()
	switch {
	case reply.Error != nil && received.Sub(sent) <= maxRoundTrip:
		return a.sendClockUnlessFrozen(ctx, streams)
	case reply.Error != nil:
		return nil
	case err != nil:
		return err
	}
	request, needed := correction(sent, reply.Time, received)
	if needed {
		_, err = a.callOnce(ctx, streams, request)
	}
	return err
}

// correction decides how to correct a clock that read guest at some time between sent and received. As in NTP, that is
// assumed to be the midpoint, which is off by at most half the round trip, so a smaller offset is ignored.
func correction(sent, guest, received time.Time) (request guestapi.Request, needed bool) {
	half := received.Sub(sent) / 2
	behind := sent.Add(half).Sub(guest)
	switch {
	case behind.Abs() <= half:
		return guestapi.Request{}, false
	case behind.Abs() < stepThreshold:
		return guestapi.Request{Op: guestapi.OpTime, Slew: units.ToMicros(behind)}, true
	default:
		return guestapi.Request{Op: guestapi.OpTime, Time: received}, true
	}
}

// sendClockUnlessFrozen is for an agent without OpTime, which sets a clock that is 10 ms behind or 1 s ahead.
func (a *Agent) sendClockUnlessFrozen(ctx context.Context, streams guestapi.Streams) error {
	defer a.expectClock()()
	if a.frozen.Load() {
		return nil
	}
	return a.sendClock(ctx, streams)
}

// beforeFreeze stops the periodic OpClock, and waits for any that is under way: the agent
// handles requests concurrently, so it could end the freeze.
func (a *Agent) beforeFreeze(ctx context.Context) error {
	a.frozen.Store(true)
	_, err := a.lateClocks.WaitFor(ctx, func(unanswered int) bool { return unanswered == 0 })
	return err
}

func (a *Agent) callOnce(ctx context.Context, s guestapi.Streams, r guestapi.Request) (guestapi.Reply, error) {
	stream, reply, err := a.open(ctx, s, r)
	if err != nil {
		return reply, err
	}
	return reply, stream.Close()
}
