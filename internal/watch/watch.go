// Package watch shares a value between goroutines that need only its newest state. A writer never waits for a reader.
package watch

import (
	"context"
	"iter"
	"sync"
)

// Value holds a T. The zero Value holds the zero T. What a T points to must not be changed
// once it is stored.
type Value[T any] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{}
}

// Get returns the value.
func (v *Value[T]) Get() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value
}

// Subscribe returns the value, and a channel that is closed when it next changes.
func (v *Value[T]) Subscribe() (T, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.changed == nil {
		v.changed = make(chan struct{})
	}
	return v.value, v.changed
}

// Set replaces the value.
func (v *Value[T]) Set(value T) { v.Update(func(t *T) { *t = value }) }

// Update changes the value in one step.
func (v *Value[T]) Update(change func(*T)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change(&v.value)
	if v.changed != nil {
		close(v.changed)
		v.changed = nil
	}
}

// Follow yields the value, and then the newest after each change, until ctx ends.
func (v *Value[T]) Follow(ctx context.Context) iter.Seq[T] {
	return func(yield func(T) bool) {
		for {
			value, changed := v.Subscribe()
			if !yield(value) {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}
}

// WaitFor returns the first value that satisfies ok, or the cause of ctx's end.
func (v *Value[T]) WaitFor(ctx context.Context, ok func(T) bool) (T, error) {
	for value := range v.Follow(ctx) {
		if ok(value) {
			return value, nil
		}
	}
	// A writer may store its last value and then end the context.
	value := v.Get()
	if ok(value) {
		return value, nil
	}
	return value, context.Cause(ctx)
}

// AfterFunc calls f in its own goroutine once the value satisfies ok, unless ctx ends first.
func (v *Value[T]) AfterFunc(ctx context.Context, ok func(T) bool, f func()) {
	go func() {
		if _, err := v.WaitFor(ctx, ok); err == nil {
			f()
		}
	}()
}
