package driver

import (
	"context"
	"encoding/json"
	"reflect"
	"time"

	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// A runner that has just been started answers within milliseconds, so the pause between
// attempts starts short and grows slowly.
const (
	firstPause   = time.Millisecond
	longestPause = 5 * time.Second
)

// Link is a connection to one runner. Its zero value is ready to Run.
type Link struct {
	outbox watch.Value[outbox]
}

// outbox has two parts, because a driver may acknowledge usage separately from its other work.
type outbox struct {
	desired *runnerapi.Desired
	receipt runnerapi.UsageReceipt
}

// Desire replaces the desired state. It never blocks.
func (l *Link) Desire(d runnerapi.Desired) {
	if !reflect.DeepEqual(l.outbox.Get().desired, &d) {
		l.outbox.Update(func(t *outbox) { t.desired = &d })
	}
}

// Acknowledge replaces the usage receipt that is sent with the desired state. It never blocks.
func (l *Link) Acknowledge(r runnerapi.UsageReceipt) {
	if l.outbox.Get().receipt != r {
		l.outbox.Update(func(t *outbox) { t.receipt = r })
	}
}

// Run keeps the link connected until ctx ends. It calls observe with each state, and lost
// whenever there is no connection.
func (l *Link) Run(ctx context.Context, dial runnerapi.Dialer, observe func(runnerapi.Observed), lost func(error)) {
	for pause := firstPause; ; pause = min(pause+pause/8, longestPause) {
		began := time.Now()
		err := l.session(ctx, dial, observe)
		if ctx.Err() != nil {
			return
		}
		lost(err)
		if time.Since(began) > longestPause {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (l *Link) session(ctx context.Context, dial runnerapi.Dialer, observe func(runnerapi.Observed)) error {
	conn, err := dial.Dial(ctx, runnerapi.ControlPath)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	go func() {
		for t := range l.outbox.Follow(ctx) {
			if t.desired == nil {
				continue
			}
			d := *t.desired
			d.Receipt = t.receipt
			if conn.WriteJSON(d) != nil {
				return
			}
		}
	}()
	for {
		var o runnerapi.Observed
		if err := conn.ReadJSON(&o); err != nil {
			return runnerapi.Cause(err)
		}
		observe(o)
	}
}

// ParseFinalState parses what a runner wrote as it exited. If that is not valid, it reports RunnerLost
// with exitMessage.
func ParseFinalState(data []byte, exitMessage string) runnerapi.Observed {
	var o runnerapi.Observed
	if json.Unmarshal(data, &o) == nil &&
		(o.Phase == runnerapi.Moved || o.Phase == runnerapi.Ended && o.Result != nil) {
		return o
	}
	return runnerapi.Observed{
		Phase: runnerapi.Ended, Result: &runnerapi.Result{Reason: runnerapi.ReasonRunnerLost, Message: exitMessage},
	}
}
