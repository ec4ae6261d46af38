package vm

import (
	"testing"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestNextWhileRunning(t *testing.T) {
	migration, cancelled := &runnerapi.Outgoing{}, &runnerapi.Outgoing{Cancel: true}
	onlyIfSuspended := &runnerapi.Outgoing{OnlyIfSuspended: true, Cancel: true}
	for name, c := range map[string]struct {
		in   runningInputs
		want action
	}{
		"nothing to do":               {runningInputs{}, actionWait},
		"a crash comes first":         {runningInputs{qemuExited: true, workloadDone: true, stop: true}, actionCrash},
		"then the workload's end":     {runningInputs{workloadDone: true, stop: true}, actionFlushLogs},
		"then a stop":                 {runningInputs{stop: true, migration: migration, resizePending: true}, actionStop},
		"a resize":                    {runningInputs{resizePending: true, resizeCanWait: true}, actionResize},
		"a migration":                 {runningInputs{migration: migration}, actionSend},
		"a resize before a migration": {runningInputs{migration: migration, resizePending: true}, actionResize},
		"unless it can wait": {runningInputs{migration: migration, resizePending: true, resizeCanWait: true},
			actionSend},
		"or the migration is cancelled": {runningInputs{migration: cancelled, resizePending: true}, actionSend},
		"or is for a suspended VM": {runningInputs{migration: onlyIfSuspended, resizePending: true},
			actionRejectMigration},
		"a snapshot":                 {runningInputs{newSnapshot: true}, actionStartSnapshot},
		"one at a time":              {runningInputs{newSnapshot: true, snapshot: snapshotStoring}, actionWait},
		"a resize before a capture":  {runningInputs{snapshot: snapshotReady, resizePending: true}, actionResize},
		"a migration waits for one":  {runningInputs{migration: migration, snapshot: snapshotStoring}, actionWait},
		"unless it is cancelled too": {runningInputs{migration: cancelled, snapshot: snapshotStoring}, actionRejectMigration},
	} {
		if got := nextWhileRunning(c.in); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestDecideSuspend(t *testing.T) {
	type inputs = suspendInputs
	request := func(in inputs) inputs {
		in.suspendRequested, in.ready = true, true
		return in
	}
	for name, c := range map[string]struct {
		in                          inputs
		suspend, requestDone, fails bool
	}{
		"busy":                      {in: inputs{ready: true}},
		"idle":                      {in: inputs{ready: true, idle: true}, suspend: true},
		"traffic cannot be watched": {in: inputs{ready: true, err: errInjected}, fails: true},
		"idle during a snapshot":    {in: inputs{ready: true, idle: true, snapshot: true}},
		"a request during one":      {in: request(inputs{snapshot: true})},
		"a request to resume":       {in: inputs{resumeRequested: true}, requestDone: true},
		"a request while unready":   {in: inputs{suspendRequested: true, waited: suspendTimeout}},
		"no client":                 {in: request(inputs{}), suspend: true},
		"clients cannot be listed":  {in: request(inputs{err: errInjected}), requestDone: true, fails: true},
		"a slow reply":              {in: request(inputs{client: "a", waited: suspendTimeout - 1})},
		"a reply that came in time": {in: request(inputs{waited: suspendTimeout}), suspend: true},
		"a reply that did not": {
			in: request(inputs{client: "a", waited: suspendTimeout}), requestDone: true, fails: true,
		},
		"a client that keeps sending": {in: request(inputs{client: "a", clientSent: true}), suspend: true},
	} {
		suspend, requestDone, failure := decideSuspend(c.in)
		if suspend != c.suspend || requestDone != c.requestDone || (failure != nil) != c.fails {
			t.Errorf("%s: got %v, %v, %v", name, suspend, requestDone, failure)
		}
	}
}

func TestNextWhileSuspended(t *testing.T) {
	type inputs = suspendedInputs
	var never time.Time
	now := time.Unix(100, 0)
	at := func(seconds time.Duration) time.Time { return now.Add(seconds * time.Second) }
	unapproved := runnerapi.SleepSpec{NeedsApproval: true, ApprovedSuspend: 1}
	approved := runnerapi.SleepSpec{NeedsApproval: true, ApprovedSuspend: 2}
	reserved := runnerapi.SleepSpec{NeedsApproval: true, ApprovalTimeout: 3000}
	for name, c := range map[string]struct {
		in      inputs
		want    action
		recheck time.Time
	}{
		"nothing wakes it":                {inputs{spec: reserved}, actionWait, never},
		"woken":                           {inputs{wokenAt: now}, actionResume, never},
		"a resume comes first":            {inputs{wokenAt: now, stop: true, migration: true}, actionResume, never},
		"approved for an earlier suspend": {inputs{wokenAt: at(-99), spec: unapproved}, actionWait, never},
		"approved":                        {inputs{wokenAt: now, spec: approved}, actionResume, never},
		"the driver still has time":       {inputs{wokenAt: at(-1), spec: reserved}, actionWait, at(2)},
		"the driver has had its time":     {inputs{wokenAt: at(-3), spec: reserved}, actionResume, never},
		"too early to retry":              {inputs{wokenAt: at(-9), spec: reserved, retryAt: at(1)}, actionWait, at(1)},
		"time to retry":                   {inputs{wokenAt: at(-9), retryAt: now}, actionResume, never},
		"a stop when it cannot resume": {inputs{wokenAt: now, spec: unapproved, stop: true, migration: true},
			actionStop, never},
		"a migration":                  {inputs{migration: true}, actionSend, never},
		"a migration to find capacity": {inputs{wokenAt: now, spec: reserved, migration: true}, actionSend, at(3)},
	} {
		c.in.now, c.in.number = now, 2
		if got, recheck := nextWhileSuspended(c.in); got != c.want || !recheck.Equal(c.recheck) {
			t.Errorf("%s: got %q and %v, want %q and %v", name, got, recheck, c.want, c.recheck)
		}
	}
}

func TestWakeReason(t *testing.T) {
	type spec = runnerapi.SleepSpec
	for name, c := range map[string]struct {
		d       runnerapi.Desired
		packet  string
		session bool
		wakes   bool
	}{
		"nothing":                 {},
		"a packet":                {packet: "a packet", wakes: true},
		"a session":               {session: true, wakes: true},
		"a request to wake":       {d: runnerapi.Desired{Sleep: spec{RequestToken: "new"}}, wakes: true},
		"one that was handled":    {d: runnerapi.Desired{Sleep: spec{RequestToken: "old"}}},
		"a request to sleep":      {d: runnerapi.Desired{Sleep: spec{RequestToken: "new", Suspend: true}}},
		"a stop":                  {d: runnerapi.Desired{Stop: true}, wakes: true},
		"a stop without capacity": {d: runnerapi.Desired{Stop: true, Sleep: spec{NeedsApproval: true}}},
	} {
		if got := wakeReason(c.d, "old", c.packet, c.session); (got != "") != c.wakes {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestAVMAwaitsItsSizeWhileTheDriverLooksForCapacity(t *testing.T) {
	var never time.Time
	now := time.Unix(100, 0)
	later := now.Add(regrowthTimeout)
	small := runnerapi.Resources{Requested: smallSize, OnlineMemory: smallSize.Memory}
	looking := desired{Desired: runnerapi.Desired{Sleep: runnerapi.SleepSpec{AwaitingCapacity: true}}}
	autoscaled := desired{Desired: runnerapi.Desired{Autoscaling: &scaling.Settings{}}}
	for name, c := range map[string]struct {
		has            runnerapi.Resources
		d              desired
		deadline, next time.Time
		over           bool
	}{
		"the timeout begins":       {has: small, next: later},
		"it is not extended":       {has: small, deadline: now.Add(1), next: now.Add(1)},
		"it expires":               {has: small, deadline: now, over: true},
		"a search for capacity":    {has: small, d: looking, deadline: now, next: never},
		"the VM is not approved":   {has: small, d: desired{reservation: &reservation{}}, deadline: now, next: never},
		"the memory is not online": {has: runnerapi.Resources{Requested: largeSize}, next: later},
		"it has its size": {
			has: runnerapi.Resources{Requested: largeSize, OnlineMemory: 4 * units.GiB}, over: true,
		},
		"the resize failed":           {has: runnerapi.Resources{Failure: &runnerapi.Problem{}}, d: looking, over: true},
		"the scaler sets the ceiling": {has: small, d: autoscaled, over: true},
	} {
		if over, next := regrowthOver(largeSize, c.has, c.d, c.deadline, now); over != c.over || !next.Equal(c.next) {
			t.Errorf("%s: got %v and %v", name, over, next)
		}
	}
}

func TestAReservationWithholdsTheGrantUntilTheVMIsApproved(t *testing.T) {
	for approved, want := range map[int64][2]runnerapi.Size{1: {smallSize, {}}, 2: {largeSize, largeSize}} {
		d := desired{reservation: &reservation{suspend: 2, size: smallSize}}
		d.Size, d.Grant = largeSize, &runnerapi.Grant{Size: largeSize}
		d.Sleep = runnerapi.SleepSpec{NeedsApproval: true, ApprovedSuspend: approved}
		d.applyReservation()
		if got := [2]runnerapi.Size{d.Size, d.Grant.Size}; got != want {
			t.Errorf("with suspend %d approved, the size and the grant are %v", approved, got)
		}
	}
}
