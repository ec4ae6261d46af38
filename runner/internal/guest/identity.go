package guest

import (
	"context"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

// identityChange is what a restored guest must go through before its workload is thawed.
type identityChange struct {
	identity guestapi.Identity
	then     func(context.Context) error
	// failure is final: the workload is never thawed.
	failure error
}

// CanChangeIdentity reports whether a copy of the guest could. One that an earlier release booted cannot. It needs a
// session.
func (a *Agent) CanChangeIdentity() bool { return a.copyable.Load() }

// ChangeIdentity must be called before Run. The first session gives the guest that identity, calls then, which may make
// requests, and only then thaws the workload.
func (a *Agent) ChangeIdentity(id guestapi.Identity, then func(context.Context) error) {
	a.identity.Set(&identityChange{identity: id, then: then})
}

// AwaitIdentity returns once the workload runs with its new identity, or never will.
func (a *Agent) AwaitIdentity(ctx context.Context) error {
	change, err := a.identity.WaitFor(ctx, func(c *identityChange) bool { return c == nil || c.failure != nil })
	if err == nil && change != nil {
		return change.failure
	}
	return err
}

func (a *Agent) thawInNewSession(ctx context.Context, streams guestapi.Streams) error {
	change := a.identity.Get()
	if change == nil {
		return a.setClock(ctx, streams)
	}
	if change.failure != nil {
		return change.failure
	}
	// No other session tries again. It would close the connections that clients have opened since.
	if err := a.changeIdentity(ctx, streams, change); err != nil {
		err = fmt.Errorf("give the guest its new identity: %w", err)
		a.identity.Set(&identityChange{failure: err})
		return err
	}
	a.identity.Set(nil)
	return nil
}

func (a *Agent) changeIdentity(ctx context.Context, streams guestapi.Streams, change *identityChange) error {
	_, err := a.callOnce(ctx, streams,
		guestapi.Request{Op: guestapi.OpIdentity, Identity: &change.identity, Time: time.Now(), Seed: newSeed()})
	if err != nil {
		return err
	}
	a.streams.Set(streams)
	if err := change.then(ctx); err != nil {
		return err
	}
	return a.setClock(ctx, streams)
}
