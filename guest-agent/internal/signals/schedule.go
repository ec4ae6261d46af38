package signals

import (
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// The time between looks: while memory moves, and otherwise.
	movingInterval = 10 * time.Millisecond
	quietInterval  = 100 * time.Millisecond
	// The bounds of that time at rest. The shortest outlasts the timers that a look itself sets off.
	shortestRest = 50 * time.Millisecond
	longestRest  = time.Second
	// settleTime is how long memory must stand still to have stopped moving.
	settleTime = 60 * time.Millisecond
	// alarmInterval keeps a storm of the kernel's events from becoming one of samples.
	alarmInterval = 50 * time.Millisecond
	// zonesInterval spaces out the costliest sample.
	zonesInterval = 500 * time.Millisecond

	// notableMemory is the least change that counts as movement.
	notableMemory = 4 * units.MiB
	// notableFall is the same for memory that is moving already, and has never been so scarce
	// in this movement. That follows an allocation closely, and lets go of mere churn.
	notableFall = 512 * units.KiB
	// notableCPU is the share of a vCPU below which the workload counts as idle.
	notableCPU units.Percent = 2
)

// schedule decides what to sample, and when. Its times are since boot.
type schedule struct {
	// When each was last sampled.
	activityAt, zonesAt time.Duration
	// movedAt is when memory last moved, and moving holds until it has settled.
	movedAt time.Duration
	moving  bool
	// least is the least that has been available in this movement.
	least units.Bytes
	// active means that the workload has run or stalled since activityAt, and wasActive that
	// it did so in the interval before.
	active, wasActive bool
	// alarmed means that the kernel has reported a stall since activityAt.
	alarmed bool
	// resized means that memory has been plugged or unplugged since zonesAt.
	resized bool
}

// wait returns the time from one look to the next.
func (s schedule) wait(now time.Duration) time.Duration {
	interval := quietInterval
	if s.moving {
		interval = movingInterval
	}
	// Waking up is most of the cost, so a look that would come just before one that is due is skipped.
	if due := s.activityDue() - now; due <= interval*3/2 {
		return max(due, time.Millisecond)
	}
	return interval
}

func (s schedule) activityDue() time.Duration {
	switch {
	case s.alarmed:
		return s.activityAt + alarmInterval
	case s.busy():
		return s.activityAt + guestapi.BusyInterval
	default:
		return s.activityAt + guestapi.IdleInterval
	}
}

func (s schedule) busy() bool { return s.active || s.wasActive || s.zonesStale() }

// quiet means that nothing is being followed.
func (s schedule) quiet() bool { return !s.busy() && !s.moving && !s.alarmed }

func (s schedule) zonesStale() bool { return s.resized || s.movedAt > s.zonesAt }

// zonesDue says whether a sample of Activity includes the kernel's memory.
func (s schedule) zonesDue(now time.Duration) bool {
	age := now - s.zonesAt
	return s.resized || s.zonesStale() && age >= zonesInterval || s.active && age >= guestapi.IdleInterval
}

// sawMemory notes a sample, given the last that was sent, and says whether it is news. The
// end of a movement is, or its rate would seem to last.
func (s schedule) sawMemory(sent, now guestapi.MemoryUse) (_ schedule, news bool) {
	resized := now.HotplugMemory != sent.HotplugMemory
	s.resized = s.resized || resized
	falling := s.moving && s.least-now.Available >= notableFall
	switch at := now.At.Duration(); {
	case resized || falling || now.Waiting != sent.Waiting || differ(now.Available, sent.Available) ||
		differ(now.Swapped, sent.Swapped):
		if !s.moving || resized || now.Available < s.least {
			s.least = now.Available
		}
		s.moving, s.movedAt = true, at
		return s, true
	case s.moving && at-s.movedAt >= settleTime:
		s.moving = false
		return s, true
	default:
		return s, false
	}
}

// sawActivity notes a sample, given the one before.
func (s schedule) sawActivity(before, now guestapi.Activity) schedule {
	stalled := now.MemoryStalled > before.MemoryStalled || now.Refaulted > before.Refaulted
	s.activityAt, s.wasActive = now.At.Duration(), s.active || s.alarmed || stalled
	s.active, s.alarmed = false, false
	return s
}

func differ(a, b units.Bytes) bool { return max(a-b, b-a) >= notableMemory }

func ran(used units.Micros, in time.Duration) bool {
	return used.Duration()*100 > in*time.Duration(notableCPU)
}
