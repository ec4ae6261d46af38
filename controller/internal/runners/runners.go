// Package runners keeps the controller connected to the runner of each pod, so that a reconcile only reads and
// writes memory, and a dead runner delays nothing.
package runners

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/internal/driver"
	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// unreachableAfter is how long a runner may be disconnected before that is reported.
const unreachableAfter = 5 * time.Second

// State is what is known of a runner.
type State struct {
	// Observed has no phase until the runner's first message.
	Observed runnerapi.Observed
	// Unreachable is set once the runner has been disconnected for unreachableAfter.
	Unreachable error
}

// Runner is the connection to one runner.
type Runner struct {
	driver.Link
	state watch.Value[State]
	stop  func()
	// retired is set once the reconciler no longer needs the runner.
	connected, retired atomic.Bool
}

// State returns the latest state.
func (r *Runner) State() State { return r.state.Get() }

// Observe records an observed state.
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

// Start must be called first. Connections last until ctx ends. changed is called whenever the State of one of a
// VM's runners changes in anything but its usage.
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

// Observed returns the latest observed state of the runner in a pod, which has no phase if there is none.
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
		switch {
		case r.retired.Load():
			stop()
		case lostAt.IsZero():
			lostAt = time.Now()
		case time.Since(lostAt) >= unreachableAfter && r.State().Unreachable == nil:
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

// Retain closes a VM's connections, except those to pods for which keep is true.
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

// deadPeerTimeout is how long a connection may go unanswered before it is closed.
const deadPeerTimeout = 11 * time.Second

var dialer = &net.Dialer{
	Timeout:         5 * time.Second,
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3},
	// The kernel sends no keep-alive while data is unacknowledged, and would retransmit that
	// for a quarter of an hour.
	Control: func(_, _ string, c syscall.RawConn) (err error) {
		failed := c.Control(func(fd uintptr) {
			err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(deadPeerTimeout.Milliseconds()))
		})
		return cmp.Or(failed, err)
	},
}

// Report is a runner's observed state, for listeners that follow usage separately from the VM reconciler.
type Report struct {
	VM         types.NamespacedName
	VMUID, Pod types.UID
	Observed   runnerapi.Observed
	// Last means that the connection has closed for good. Observed then repeats the previous report.
	Last bool
	// Acknowledge sends a usage receipt to the runner. It never blocks.
	Acknowledge func(runnerapi.UsageReceipt)
}

// Listen registers a listener for every observed state of every runner. It is called on that runner's goroutine,
// and must not block.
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

// retire closes a connection. If the runner meters usage, the connection stays until the runner exits, because a
// deleted VM closes its last record only when it has shut down.
func (s *Set) retire(pod types.UID, r *Runner) {
	// This order ensures that a connection that is lost right now is stopped either here or by Connect's callback.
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
