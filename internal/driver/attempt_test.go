package driver_test

import (
	"cmp"
	"net/netip"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/internal/driver"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestDeadlinesCountFromCreation(t *testing.T) {
	created := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	m := &v1.VirtualMachineMigration{Spec: v1.VirtualMachineMigrationSpec{CompletionTimeout: 59}}
	m.CreationTimestamp.Time = created
	at := func(seconds int) time.Time { return created.Add(time.Duration(seconds) * time.Second) }
	timedOut := runnerapi.TimedOut(0).Reason
	for _, c := range []struct {
		sent                bool
		targetDeadline, now int
		reason              string
		next                int
	}{
		{targetDeadline: 30, now: 29, next: 30},
		{targetDeadline: 30, now: 30, reason: v1.ReasonTargetLate},
		{targetDeadline: 90, now: 59, next: 60},
		{targetDeadline: 90, now: 60, reason: v1.ReasonTargetLate},
		{sent: true, targetDeadline: 30, now: 59, next: 60},
		{sent: true, targetDeadline: 30, now: 60, reason: timedOut},
	} {
		failure, next := driver.CheckDeadlines(m, c.sent, at(c.targetDeadline), "", at(c.now))
		if cmp.Or(failure, &runnerapi.Problem{}).Reason != c.reason || !cmp.Or(next, created).Equal(at(c.next)) {
			t.Errorf("%+v: got %v, and the next check at %s", c, failure, next)
		}
	}
}

func TestDesiredStatesOfAnAttempt(t *testing.T) {
	m := &v1.VirtualMachineMigration{}
	m.Default()
	address := netip.MustParseAddrPort("10.0.0.2:1")
	sent := driver.Attempt{Spec: &m.Spec, Target: address, SendRequested: true}
	for name, c := range map[string]struct {
		attempt                 driver.Attempt
		action                  driver.Action
		send, cancel, committed bool
	}{
		"not recorded as sent": {attempt: driver.Attempt{Spec: &m.Spec, Target: address}, action: driver.Send},
		"sent":                 {attempt: sent, action: driver.Send, send: true},
		"given up":             {attempt: sent, action: driver.CancelSource, cancel: true},
		"committed":            {attempt: sent, action: driver.RelayCommit, send: true, committed: true},
		"deleted after the commit": {
			attempt: driver.Attempt{Target: address, SendRequested: true}, action: driver.RelayCommit,
			cancel: true, committed: true,
		},
	} {
		stop := runnerapi.Desired{Stop: true}
		source, target := c.attempt.Desired(driver.Decision{Action: c.action}, stop, stop)
		out := cmp.Or(source.Outgoing, &runnerapi.Outgoing{})
		if (out.Target == address) != c.send || out.Cancel != c.cancel || target.Incoming.Committed != c.committed ||
			source.Stop || target.Stop {
			t.Errorf("%s: the source gets %+v, and the target %+v", name, source, target)
		}
	}
}
