package agent

import (
	"cmp"
	"fmt"
	"syscall"

	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// changeIdentity makes a copy of a guest a VM of its own. The original's exec commands have already been hung up,
// because their session has ended.
func (a *agent) changeIdentity(sequence uint64, r guestapi.Request) error {
	w := a.workload.Load()
	if w == nil {
		return errNotBooted
	}
	if err := cmp.Or(a.freezer.freeze(sequence), system.Reseed(r.Seed), system.SetClock(r.Time)); err != nil {
		return err
	}
	a.identity.Lock()
	defer a.identity.Unlock()
	from, to := a.identity.Identity, *r.Identity
	unreachable, err := system.ChangeIdentity(from, to)
	if err != nil {
		return err
	}
	a.identity.Identity = to
	w.ChangeHostname(from.Hostname, to.Hostname)
	if shell := a.console.Load(); shell != nil {
		// This waits for any fork, which waits for the thaw.
		go shell.SignalGroup(syscall.SIGHUP)
	}
	for _, listener := range unreachable {
		fmt.Fprintf(a.logs, "bellows: a program still listens on %s, an address of the VM that this one was copied from: "+
			"restart it, or make it listen on all addresses\n", listener)
	}
	return nil
}
