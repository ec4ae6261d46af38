package guest

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

const (
	// maxSignals is several times what an agent sends. A flood then costs the runner one
	// stream's buffer, and the parsing of this much every statePause.
	maxSignals = 4 << 10
	// rejectedDelay is for an agent that does not sample, or that breaks the protocol.
	rejectedDelay = 10 * time.Second
)

// Signals calls heard with each of the guest's signals, over all sessions, until ctx ends.
func (a *Agent) Signals(ctx context.Context, heard func(guestapi.Signals)) {
	for {
		pause := redialDelay
		if refused := a.followSignals(ctx, heard); refused {
			pause = rejectedDelay
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (a *Agent) followSignals(ctx context.Context, heard func(guestapi.Signals)) (refused bool) {
	stream, reply, err := a.Open(ctx, guestapi.Request{Op: guestapi.OpSignals})
	if err != nil {
		return reply.Error != nil
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })()
	for ; ctx.Err() == nil; time.Sleep(stateDelay) {
		frame, err := wire.ReadFrame(stream)
		if err != nil {
			return false
		}
		var signals guestapi.Signals
		if len(frame) > maxSignals || json.Unmarshal(frame, &signals) != nil {
			return true
		}
		heard(signals)
	}
	return false
}

// Sample returns the guest's signals once. The guest samples only while the stream is open,
// so this costs it far less than Signals.
func (a *Agent) Sample(ctx context.Context) (signals guestapi.Signals, err error) {
	stream, _, err := a.Open(ctx, guestapi.Request{Op: guestapi.OpSignals})
	if err != nil {
		return signals, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })()
	frame, err := wire.ReadFrame(stream)
	if err != nil {
		return signals, err
	}
	if len(frame) > maxSignals {
		return signals, fmt.Errorf("the guest's signals take %d bytes, and may take %d", len(frame), maxSignals)
	}
	return signals, json.Unmarshal(frame, &signals)
}
