package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

func agree(guestapi.Request) guestapi.Reply { return guestapi.Reply{} }

func TestWorkloadIsThawedLastAndTheIdentityIsTakenOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, s := New(io.Discard), &scripted{answer: agree}
		a.ChangeIdentity(guestapi.Identity{Hostname: "dev"}, func(ctx context.Context) error {
			return errors.Join(a.SetClock(ctx), a.Sync(ctx))
		})
		if err := errors.Join(a.thawInNewSession(t.Context(), s), a.AwaitIdentity(t.Context())); err != nil {
			t.Fatal(err)
		}
		got := s.want(t, 0, guestapi.OpIdentity, guestapi.OpSync, guestapi.OpClock)
		if r := got[0]; r.Identity.Hostname != "dev" || !r.Time.Equal(time.Now()) || len(r.Seed) != seedSize ||
			bytes.Equal(r.Seed, got[2].Seed) {
			t.Errorf("the request is %+v", r)
		}
		if err := a.thawInNewSession(t.Context(), s); err != nil {
			t.Fatal(err)
		}
		s.want(t, 0, guestapi.OpClock)
	})
}

func TestWorkloadIsNeverThawedWithoutItsIdentity(t *testing.T) {
	refusal := &guestapi.Error{Message: "no"}
	for name, c := range map[string]struct {
		reply guestapi.Reply
		then  error
	}{"the guest refuses": {reply: guestapi.Reply{Error: refusal}}, "the files are not sent": {then: refusal}} {
		synctest.Test(t, func(t *testing.T) {
			a, s := New(io.Discard), &scripted{answer: func(guestapi.Request) guestapi.Reply { return c.reply }}
			a.ChangeIdentity(guestapi.Identity{}, func(context.Context) error { return c.then })
			for _, err := range []error{
				a.thawInNewSession(t.Context(), s), a.thawInNewSession(t.Context(), s), a.AwaitIdentity(t.Context()),
			} {
				if err == nil || err.Error() != "give the guest its new identity: no" {
					t.Errorf("%s: got %v", name, err)
				}
			}
			_ = a.SetClock(t.Context())
			s.want(t, 0, guestapi.OpIdentity)
		})
	}
}

// slowToOpen is a session whose streams take the given times to open, one after another.
type slowToOpen struct {
	*scripted
	delays chan time.Duration
}

func (s slowToOpen) Open() (net.Conn, error) {
	time.Sleep(<-s.delays)
	return s.scripted.Open()
}

func TestWorkloadRunsAfterAFreezeAndAThawThatTimedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, s := New(io.Discard), slowToOpen{&scripted{answer: agree}, make(chan time.Duration, 3)}
		a.streams.Set(s)
		s.delays <- time.Hour
		s.delays <- time.Minute
		s.delays <- 0
		for _, request := range []func(context.Context) error{a.Freeze, a.SetClock} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if err := request(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
			cancel()
		}
		// The late thaw must not end the next freeze.
		if err := a.Freeze(t.Context()); err != nil {
			t.Fatal(err)
		}
		s.want(t, 0, guestapi.OpClock, guestapi.OpFreeze)
		// The first freeze's stream closes without a request.
		s.want(t, time.Hour, "")
	})
}

func TestGuestOfAnEarlierReleaseCannotChangeIdentity(t *testing.T) {
	a := connect(t, guestapi.State{})
	if err := a.Connected(t.Context()); err != nil || a.CanChangeIdentity() {
		t.Errorf("it can, or: %v", err)
	}
}
