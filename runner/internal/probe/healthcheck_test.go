package probe

import (
	"testing"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/vmimage"
)

func TestAHealthCheckIsTheProbeUnlessThereIsAnother(t *testing.T) {
	check := &vmimage.HealthCheck{Command: []string{"true"}, StartPeriod: 60_000}
	state, own := guestapi.State{HealthCheck: check}, &runnerapi.Probe{Port: 1}
	m := runnerapi.Machine{ImageHealthCheck: true}
	if Of(runnerapi.Machine{}, state) != nil || Of(m, guestapi.State{}) != nil ||
		Of(runnerapi.Machine{ImageHealthCheck: true, Readiness: own}, state) != own {
		t.Error("the image's check is used where it should not be")
	}
	p, starting := *Of(m, state), Resume(Pending())
	passed := starting.After(p, nil)
	if p.FailureThreshold != 3 || p.Timeout != 30_000 || passed.Interval(p, 0) != 30*time.Second {
		t.Errorf("these are not Docker's defaults: %+v", p)
	}
	if starting.Interval(p, 0) != minInterval || starting.Interval(p, time.Hour) != 5*time.Second {
		t.Error("a workload that is starting is not checked often")
	}
	if !starting.Starting(p, 59*time.Second) || starting.Starting(p, time.Minute) || passed.Starting(p, 0) {
		t.Error("the start period does not end at its time, or with the first success")
	}
	check.Interval = -1
	if Of(m, state).Period.Duration() != minInterval {
		t.Error("a guest can make its runner spin")
	}
}
