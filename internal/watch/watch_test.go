package watch_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/bellows-vm/bellows/internal/watch"
)

func TestSlowFollowerSkipsToTheNewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var v watch.Value[int]
		seen := make(chan int)
		go func() {
			for n := range v.Follow(t.Context()) {
				seen <- n
			}
		}()
		synctest.Wait()
		v.Set(1)
		v.Set(2)
		got := []int{<-seen, <-seen}
		synctest.Wait()
		v.Set(3)
		got = append(got, <-seen)
		if !slices.Equal(got, []int{0, 2, 3}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestNoUpdateIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var v watch.Value[int]
		var writers sync.WaitGroup
		defer writers.Wait()
		for range 100 {
			writers.Go(func() { v.Update(func(n *int) { *n++ }) })
		}
		if got, err := v.WaitFor(t.Context(), func(n int) bool { return n >= 100 }); got != 100 || err != nil {
			t.Errorf("got %d, %v", got, err)
		}
	})
}

func TestAwaitPrefersALastValueToTheEndOfItsContext(t *testing.T) {
	cause := errors.New("gone")
	for last, want := range map[int]error{1: nil, 2: cause} {
		// With both ready, select chooses at random.
		for range 50 {
			var v watch.Value[int]
			ctx, cancel := context.WithCancelCause(t.Context())
			got, err := v.WaitFor(ctx, func(n int) bool {
				if n == 0 {
					v.Set(last)
					cancel(cause)
				}
				return n == 1
			})
			if got != last || !errors.Is(err, want) {
				t.Fatalf("got %d, %v; want %d, %v", got, err, last, want)
			}
		}
	}
}

func TestAfterFuncRunsOnlyIfTheConditionHoldsInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var v watch.Value[int]
		calls := make(chan int, 2)
		ctx, cancel := context.WithCancel(t.Context())
		v.AfterFunc(ctx, func(n int) bool { return n == 1 }, func() { calls <- 1 })
		v.AfterFunc(ctx, func(n int) bool { return n == 2 }, func() { calls <- 2 })
		v.Set(1)
		synctest.Wait()
		cancel()
		synctest.Wait()
		if len(calls) != 1 || <-calls != 1 {
			t.Error("only the first function must run")
		}
	})
}
