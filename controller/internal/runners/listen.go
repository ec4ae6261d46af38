package runners

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Report is news of a runner, for those who follow its usage apart from the reconciler.
type Report struct {
	VM         types.NamespacedName
	VMUID, Pod types.UID
	Observed   runnerapi.Observed
	// Last means that this connection has nothing more to say. Observed is a repeat then.
	Last bool
	// Acknowledge passes a receipt to the runner. It never waits.
	Acknowledge func(runnerapi.UsageReceipt)
}

// Listen has a listener told of all that any runner says. It is called on that runner's own
// goroutine, and must not wait.
func (s *Set) Listen(listener func(Report)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, listener)
}

func (s *Set) report(r Report) {
	s.mu.Lock()
	listeners := s.listeners
	s.mu.Unlock()
	for _, listener := range listeners {
		listener(r)
	}
}

// retire ends a connection. A runner that meters is heard out, since a VM that is deleted closes
// its last record only when it has shut down.
func (s *Set) retire(pod types.UID, r *Runner) {
	// In this order, so that a connection that is lost meanwhile is stopped by one side or the other.
	r.retired.Store(true)
	if r.connected.Load() && r.State().Observed.Usage != nil {
		s.retired[pod] = r
	} else {
		r.stop()
	}
}

func (s *Set) forget(pod types.UID, r *Runner) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired[pod] == r {
		delete(s.retired, pod)
	}
}
