// Package events is the history of a VM: what an event is, which events a change of status means on one host, and how
// to follow them.
package events

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/internal/backoff"
)

// Event is something that happened to a VM.
type Event struct {
	Time time.Time `json:"time"`
	VM   string    `json:"vm,omitempty"`
	// Type is Normal or Warning.
	Type string `json:"type"`
	// Reason is one word in CamelCase, for programs.
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// The reasons that only one host has. It also uses some of the controller's, such as v1.EventStarted, and the types of
// conditions.
const (
	Created           = "Created"
	Ready             = "Ready"
	Restarted         = "Restarted"
	WorkloadRestarted = "WorkloadRestarted"
	Applied           = "Applied"
	RolledBack        = "RolledBack"
	BackedUp          = "BackedUp"
	Exited            = "Exited"
	// ClearedSuffix follows the type of a condition that no longer applies.
	ClearedSuffix = "Cleared"
)

// Normal returns an event without its time and VM.
func Normal(reason, format string, args ...any) Event {
	return Event{Type: corev1.EventTypeNormal, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Warning is like Normal, for a problem.
func Warning(reason, format string, args ...any) Event {
	return Event{Type: corev1.EventTypeWarning, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Source has the events of VMs.
type Source interface {
	// Events returns those of a VM, or with an empty name of every VM, in any order.
	Events(ctx context.Context, name string) ([]Event, error)
}

// Query selects events.
type Query struct {
	// VM, unless empty, is the only VM.
	VM string
	// Since, unless zero, skips older events.
	Since time.Time
}

// List returns the selected events, oldest first.
func (q Query) List(ctx context.Context, from Source) ([]Event, error) {
	all, err := from.Events(ctx, q.VM)
	all = slices.DeleteFunc(all, func(e Event) bool { return e.Time.Before(q.Since) })
	slices.SortStableFunc(all, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return all, err
}

const pollInterval = time.Second

// Follow yields what List returns, and then each batch of new events, until ctx ends.
func (q Query) Follow(ctx context.Context, from Source) iter.Seq2[[]Event, error] {
	return func(yield func([]Event, error) bool) {
		for seen := map[Event]bool(nil); ; {
			all, err := q.List(ctx, from)
			if err != nil {
				yield(nil, err)
				return
			}
			before := seen
			seen = make(map[Event]bool, len(all))
			fresh := slices.DeleteFunc(all, func(e Event) bool {
				e.Time = e.Time.UTC() // Equal instants must be equal keys.
				seen[e] = true
				return before[e]
			})
			if (before == nil || len(fresh) > 0) && !yield(fresh, nil) {
				return
			}
			if !backoff.Sleep(ctx, pollInterval) {
				yield(nil, context.Cause(ctx))
				return
			}
		}
	}
}
