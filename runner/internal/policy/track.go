package policy

import (
	"slices"
	"time"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
)

const (
	// maxCoolDown is also how long it takes for undone shrinks to be forgotten.
	maxCoolDown = time.Hour
	// Failed growth is retried soon. A guest that refuses to shrink is left alone for longer.
	firstGrowthRetry, lastGrowthRetry = 250 * time.Millisecond, 30 * time.Second
	firstShrinkRetry, lastShrinkRetry = 5 * time.Second, 5 * time.Minute
	// shrinksPerWindow spaces out the shrinks that follow a load on its way down.
	shrinksPerWindow = 4
	// A fall of less than half may be noise, so it must last this many windows.
	noiseWindows = 8
)

type track[T scaling.Amount] struct {
	// Goal is what the load needs, and Wanted adds any boost. Target is as much of that as may be tried now. Has is what
	// the guest confirmed, and Reach the most that it may have been given since.
	Goal   T `json:"goal"`
	Wanted T `json:"wanted"`
	Target T `json:"target"`
	Has    T `json:"has"`
	Reach  T `json:"reach"`

	// Peaks holds each level of demand in the longer window that no later one has reached, highest first.
	Peaks []peak[T] `json:"peaks"`
	// KnownSince is the time from which Peaks has no gaps.
	KnownSince time.Duration `json:"knownSince"`
	Shrunk     shrink[T]     `json:"shrunk"`
	// CoolDown is the wait after a shrink is undone. It ends at CoolUntil.
	CoolDown  time.Duration `json:"coolDown"`
	CoolUntil time.Duration `json:"coolUntil"`
	Retry     retry         `json:"retry"`
}

type peak[T scaling.Amount] struct {
	Level T             `json:"level"`
	Until time.Duration `json:"until"`
}

// shrink is the latest one. From is zero once it has been undone.
type shrink[T scaling.Amount] struct {
	From T             `json:"from"`
	At   time.Duration `json:"at"`
}

// retry delays, until At, changes in the direction in which one has failed.
type retry struct {
	Growing bool          `json:"growing"`
	Delay   time.Duration `json:"delay"`
	At      time.Duration `json:"at"`
}

func newTrack[T scaling.Amount](has T) track[T] {
	return track[T]{Goal: has, Wanted: has, Target: has, Has: has, Reach: has}
}

func (t *track[T]) resized(now time.Duration, target, has T) {
	was := t.Has
	t.Has = min(has, t.Reach)
	t.Reach = max(t.Has, t.Target)
	if t.Has < was && t.Shrunk.From >= was {
		t.Shrunk.At = now
	}
	growing := target > t.Has
	switch first, last := firstShrinkRetry, lastShrinkRetry; {
	case target != t.Has:
		if growing {
			first, last = firstGrowthRetry, lastGrowthRetry
		}
		if t.Retry.Growing != growing {
			t.Retry.Delay = 0
		}
		delay := backoff.Double(t.Retry.Delay, first, last)
		t.Retry = retry{Growing: growing, Delay: delay, At: now + delay}
	case t.Has != was:
		t.Retry = retry{}
	}
}

func (t *track[T]) onProbation(now, probation time.Duration) bool {
	return t.Shrunk.From > t.Goal && now < t.Shrunk.At+probation
}

func (t *track[T]) updateGoal(
	now time.Duration, r scaling.Resource[T], d demand[T], sampled bool, harm string,
) (cause *runnerapi.Problem) {
	window := r.ShrinkAfter.Duration()
	if goal := min(max(t.Goal, r.Min), r.Max); goal != t.Goal {
		t.Goal, cause = goal, runnerapi.Problemf(runnerapi.ReasonBounds, "the bounds are %s to %s", r.Min, r.Max)
	}
	if from := min(t.Shrunk.From, r.Max); harm != "" && from > t.Goal && now < t.Shrunk.At+memoryProbation {
		if now > t.CoolUntil+maxCoolDown {
			t.CoolDown = 0
		}
		t.CoolDown = min(2*max(t.CoolDown, window), max(maxCoolDown, window))
		t.Goal, t.Shrunk.From, t.CoolUntil = from, 0, now+t.CoolDown
		cause = runnerapi.Problemf(runnerapi.ReasonShrinkUndone, "%s soon after a shrink; the next waits for %s",
			harm, t.CoolDown)
	}
	if !sampled {
		t.Peaks, t.KnownSince = nil, now
		return cause
	}
	t.addPeak(now, noiseWindows*window, d.keep)
	if d.need > t.Goal {
		t.Goal = d.need
		if cause == nil || t.CoolUntil != now+t.CoolDown {
			cause = d.why()
		}
	} else if at, lasting := t.shrinksAt(r); lasting > 0 && now >= at {
		t.Peaks = t.Peaks[slices.IndexFunc(t.Peaks, func(p peak[T]) bool { return p.Until+lasting > now }):]
		t.Shrunk, t.Goal = shrink[T]{From: t.Goal, At: now}, max(t.Peaks[0].Level, r.Min)
		cause = runnerapi.Problemf(runnerapi.ReasonLowDemand, "%s has been enough for %s", t.Goal, lasting)
	}
	return cause
}

func (t *track[T]) addPeak(now, window time.Duration, level T) {
	peaks := slices.Clone(t.Peaks)
	if n := len(peaks); n > 0 {
		// The last sample has held until now.
		peaks[n-1].Until = now
	} else {
		t.KnownSince = now
	}
	t.Peaks = append(slices.DeleteFunc(peaks, func(p peak[T]) bool { return p.Level <= level || p.Until+window <= now }),
		peak[T]{level, now})
}

// shrinksAt returns when the goal will fall, and how long the lower demand will have lasted.
// Both are zero if it will not fall at the present demand.
func (t *track[T]) shrinksAt(r scaling.Resource[T]) (at, lasting time.Duration) {
	window := r.ShrinkAfter.Duration()
	consider := func(most T, enough time.Duration) {
		if len(t.Peaks) == 0 || t.Peaks[len(t.Peaks)-1].Level > most || most >= t.Goal {
			return
		}
		when := max(t.KnownSince+enough, t.Shrunk.At+window/shrinksPerWindow, t.CoolUntil)
		for _, p := range t.Peaks {
			if p.Level > most {
				when = max(when, p.Until+enough)
			}
		}
		if lasting == 0 || when < at {
			at, lasting = when, enough
		}
	}
	consider(max(t.Goal/2, r.Min), window)
	consider(t.Goal-1, noiseWindows*window)
	return at, lasting
}

// updateTarget sets the target, and reports whether that is another attempt at what has failed.
func (t *track[T]) updateTarget(now time.Duration, granted T) (retried bool) {
	was := t.Target
	t.Target = min(t.Wanted, granted)
	failedBefore := t.Retry.Delay > 0 && t.Target != t.Has && t.Target > t.Has == t.Retry.Growing
	if failedBefore && now < t.Retry.At {
		t.Target = t.Has
	}
	t.Reach = max(t.Reach, t.Target)
	return failedBefore && t.Target != was && was == t.Has
}

func (t *track[T]) decision(wanted T, cause *runnerapi.Problem, retried bool) *runnerapi.Problem {
	switch {
	case t.Wanted != wanted && cause != nil:
		return cause
	case retried:
		return runnerapi.Problemf(runnerapi.ReasonRetry, "the last attempt to reach %s failed", t.Wanted)
	default:
		return nil
	}
}
