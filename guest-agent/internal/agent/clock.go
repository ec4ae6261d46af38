package agent

import (
	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// correctDrift makes the correction that an OpTime asks for, if any.
func correctDrift(r guestapi.Request) error {
	switch {
	case !r.Time.IsZero():
		return system.StepClock(r.Time)
	case r.Slew != 0:
		return system.SlewClock(r.Slew.Duration())
	default:
		return nil
	}
}
