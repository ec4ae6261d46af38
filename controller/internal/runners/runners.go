// Package runners keeps the controller connected to the runner of each pod, so that a
// reconcile reads and writes only memory and a runner that is dead delays nothing.
package runners

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/internal/driver"
	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// patience is how long a runner may be out of reach before that is worth reporting.
const patience = 5 * time.Second

// State is what is known of a runner.
type State struct {
	// Observed has no phase until the runner has been heard from.
	Observed runnerapi.Observed
	// Unreachable is set once it has been out of reach for a while.
	Unreachable error
}

// Runner is the connection to one runner.
type Runner struct {
	driver.Link
	state watch.Value[State]
	stop  func()
	// retired is set once the reconciler has no more use for the runner.
	connected, retired atomic.Bool
}

// State returns what is known.
func (r *Runner) State() State { return r.state.Get() }

// Observe records what the runner has said.
func (r *Runner) Observe(o runnerapi.Observed) { r.state.Set(State{Observed: o}) }

// Set is the connections to all runners.
type Set struct {
	// TLS returns the configuration for the runners of a VM.
	TLS func(vm types.UID) *tls.Config

	mu      sync.Mutex
	ctx     context.Context
	changed func(types.NamespacedName)
	byVM    map[types.NamespacedName]map[types.UID]*Runner
	// retired are the connections, by pod, that last only until their runners end.
	retired   map[types.UID]*Runner
	listeners []func(Report)
}

// Start must be called first. Connections last until ctx ends, and changed is told of the
// VM whenever the State of one of its runners changes in more than its usage.
func (s *Set) Start(ctx context.Context, changed func(types.NamespacedName)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ctx, s.changed, s.byVM = ctx, changed, map[types.NamespacedName]map[types.UID]*Runner{}
	s.retired = map[types.UID]*Runner{}
}

// Find returns the connection to a pod's runner, or nil.
func (s *Set) Find(vm types.NamespacedName, pod types.UID) *Runner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byVM[vm][pod]
}

// Observed returns what the runner in a pod has last said, which has no phase if it has said nothing.
func (s *Set) Observed(vm types.NamespacedName, pod types.UID) runnerapi.Observed {
	if r := s.Find(vm, pod); r != nil {
		return r.State().Observed
	}
	return runnerapi.Observed{}
}

// Connect returns the connection to a pod's runner, and starts it if there is none.
func (s *Set) Connect(vm types.NamespacedName, vmUID, pod types.UID, address netip.AddrPort) *Runner {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.byVM[vm][pod]; r != nil {
		return r
	}
	if old := s.retired[pod]; old != nil {
		// A runner has one driver.
		old.stop()
	}
	ctx, stop := context.WithCancel(s.ctx)
	r := &Runner{stop: stop}
	if s.byVM[vm] == nil {
		s.byVM[vm] = map[types.UID]*Runner{}
	}
	s.byVM[vm][pod] = r

	dial := func(ctx context.Context) (net.Conn, error) {
		return (&tls.Dialer{NetDialer: dialer, Config: s.TLS(vmUID)}).DialContext(ctx, "tcp", address.String())
	}
	var lostAt time.Time
	report := func(last bool) {
		s.report(Report{VM: vm, VMUID: vmUID, Pod: pod, Observed: r.State().Observed, Last: last, Acknowledge: r.Acknowledge})
	}
	observe := func(o runnerapi.Observed) {
		lostAt = time.Time{}
		was := r.State()
		r.connected.Store(true)
		r.Observe(o)
		report(false)
		if was.Unreachable != nil || !was.Observed.EqualExceptUsage(o) {
			s.changed(vm)
		}
	}
	lost := func(err error) {
		r.connected.Store(false)
		if r.retired.Load() {
			stop()
		} else if lostAt.IsZero() {
			lostAt = time.Now()
		} else if time.Since(lostAt) >= patience && r.State().Unreachable == nil {
			r.state.Update(func(s *State) { s.Unreachable = err })
			s.changed(vm)
		}
	}
	go func() {
		r.Run(ctx, dial, observe, lost)
		s.forget(pod, r)
		// When the controller stops, the runners go on and keep their records.
		if r.retired.Load() {
			report(true)
		}
	}()
	return r
}

// Retain ends a VM's connections, but for those to the pods that keep is true of.
func (s *Set) Retain(vm types.NamespacedName, keep func(pod types.UID) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for pod, r := range s.byVM[vm] {
		if !keep(pod) {
			s.retire(pod, r)
			delete(s.byVM[vm], pod)
		}
	}
	if len(s.byVM[vm]) == 0 {
		delete(s.byVM, vm)
	}
}
