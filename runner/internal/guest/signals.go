package guest

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

const (
	// maxSignals is several times what an agent sends. A flood then costs the runner one stream's buffer, and parsing this
	// much every stateDelay.
	maxSignals = 4 << 10
	// rejectedDelay is for an agent that does not sample, or that breaks the protocol.
	rejectedDelay = 10 * time.Second
)

var errBadSignals = errors.New("the guest sent signals that are too large or malformed")

// Signals calls handle with each sample of the guest's signals, across sessions, until ctx ends.
func (a *Agent) Signals(ctx context.Context, handle func(guestapi.Signals)) {
	for {
		err := a.readSignals(ctx, func(s guestapi.Signals) bool {
			handle(s)
			return backoff.Sleep(ctx, stateDelay)
		})
		delay := redialDelay
		if _, rejected := errors.AsType[*guestapi.Error](err); rejected || errors.Is(err, errBadSignals) {
			delay = rejectedDelay
		}
		if !backoff.Sleep(ctx, delay) {
			return
		}
	}
}

// Sample returns one sample. The guest samples only while a stream is open, so this costs it far less than Signals.
func (a *Agent) Sample(ctx context.Context) (signals guestapi.Signals, err error) {
	err = a.readSignals(ctx, func(s guestapi.Signals) bool {
		signals = s
		return false
	})
	return signals, err
}

func (a *Agent) readSignals(ctx context.Context, handle func(guestapi.Signals) bool) error {
	stream, _, err := a.Open(ctx, guestapi.Request{Op: guestapi.OpSignals})
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })()
	for {
		frame, err := wire.ReadFrame(stream)
		if err != nil {
			return err
		}
		var signals guestapi.Signals
		if len(frame) > maxSignals || json.Unmarshal(frame, &signals) != nil {
			return errBadSignals
		}
		if !handle(signals) {
			return nil
		}
	}
}
