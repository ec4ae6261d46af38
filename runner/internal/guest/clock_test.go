package guest

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

func TestCorrection(t *testing.T) {
	const ms = time.Millisecond
	sent := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	set := guestapi.Request{Op: guestapi.OpTime, Time: sent.Add(4 * ms)}
	for name, c := range map[string]struct {
		guest     time.Time
		roundTrip time.Duration
		want      guestapi.Request
	}{
		"read on sending":   {sent, 4 * ms, guestapi.Request{}},
		"read on receiving": {sent.Add(4 * ms), 4 * ms, guestapi.Request{}},
		"a slow answer":     {sent.Add(time.Second), time.Minute, guestapi.Request{}},
		"behind":            {sent.Add(-ms), 4 * ms, guestapi.Request{Op: guestapi.OpTime, Slew: 3000}},
		"ahead":             {sent.Add(1001 * ms), 4 * ms, guestapi.Request{Op: guestapi.OpTime, Slew: -999_000}},
		"a second ahead":    {sent.Add(1002 * ms), 4 * ms, set},
		"centuries behind":  {time.Time{}, 4 * ms, set},
		"centuries ahead":   {sent.AddDate(7000, 0, 0), 4 * ms, set},
	} {
		got, needed := correction(sent, c.guest, sent.Add(c.roundTrip))
		if diff := cmp.Diff(c.want, got); diff != "" || needed != (c.want.Op != "") {
			t.Errorf("%s: needed %t (-want +got):\n%s", name, needed, diff)
		}
	}
}

// scripted is a session whose guest replies with answer.
type scripted struct {
	guestapi.Streams
	answer func(guestapi.Request) guestapi.Reply

	mu       sync.Mutex
	answered []guestapi.Request
}

func (s *scripted) Open() (net.Conn, error) {
	ours, theirs := net.Pipe()
	go func() {
		request, _ := wire.Read[guestapi.Request](theirs)
		reply := s.answer(request)
		s.mu.Lock()
		s.answered = append(s.answered, request)
		s.mu.Unlock()
		_ = wire.Write(theirs, reply)
	}()
	return ours, nil
}

// want lets virtual time pass, and checks what was answered since the last call.
func (s *scripted) want(t *testing.T, after time.Duration, want ...guestapi.Op) []guestapi.Request {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	got := s.answered
	s.answered = nil
	if !slices.EqualFunc(got, want, func(r guestapi.Request, op guestapi.Op) bool { return r.Op == op }) {
		t.Fatalf("the guest answered %+v, want %q", got, want)
	}
	return got
}

func keepingTime(ctx context.Context, answer func(guestapi.Request) guestapi.Reply) (*Agent, *scripted) {
	a, s := New(io.Discard), &scripted{answer: answer}
	a.streams.Set(s)
	go a.syncClock(ctx, s, zap.NewNop())
	return a, s
}

func TestDriftIsCorrectedEveryMinuteThoughTheGuestRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := keepingTime(t.Context(), func(r guestapi.Request) guestapi.Reply {
			if r.Slew != 0 {
				return guestapi.Reply{Error: &guestapi.Error{Message: "no"}}
			}
			return guestapi.Reply{Time: time.Now().Add(-time.Millisecond)}
		})
		for range 2 {
			got := s.want(t, driftInterval, guestapi.OpTime, guestapi.OpTime)
			if got[1].Slew != 1000 {
				t.Errorf("the correction is %+v", got[1])
			}
		}
	})
}

// oldAgent refuses OpTime, and takes so long over slow.
func oldAgent(slow guestapi.Op, delay time.Duration) func(guestapi.Request) guestapi.Reply {
	return func(r guestapi.Request) guestapi.Reply {
		if r.Op == slow {
			time.Sleep(delay)
		}
		if r.Op == guestapi.OpTime {
			return guestapi.Reply{Error: &guestapi.Error{Message: "not understood"}}
		}
		return guestapi.Reply{}
	}
}

func TestOldAgentIsSentTheTimeExceptInAFreeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, s := keepingTime(t.Context(), oldAgent(guestapi.OpClock, time.Second))
		s.want(t, driftInterval, guestapi.OpTime)
		_, err := a.Call(t.Context(), guestapi.Request{Op: guestapi.OpFreeze})
		if err != nil {
			t.Fatal(err)
		}
		s.want(t, 0, guestapi.OpClock, guestapi.OpFreeze)
		s.want(t, 2*driftInterval, guestapi.OpTime, guestapi.OpTime)
		err = a.SetClock(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		s.want(t, driftInterval, guestapi.OpClock, guestapi.OpTime, guestapi.OpClock)
	})
}

func TestOldAgentThatIsSlowIsNotSentTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := keepingTime(t.Context(), oldAgent(guestapi.OpTime, time.Second))
		s.want(t, driftInterval+time.Second, guestapi.OpTime)
	})
}
