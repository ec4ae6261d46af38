package idle

import "time"

const (
	// SuspendPatience is how long a request to sleep waits for clients to be answered.
	SuspendPatience = 30 * time.Second
	// SuspendInterval is how often it looks.
	SuspendInterval = 100 * time.Millisecond
)

// Step is what to do about a request to sleep.
type Step int

// The steps.
const (
	Wait Step = iota
	Sleep
	Refuse
)

// Suspend decides on a request to sleep that has waited so long for clients' requests in flight.
// called is whether a client has sent more meanwhile. That would have woken the VM, so nothing is
// gained by waiting: it sleeps, and wakes at once for those that are in flight.
func Suspend(inFlight int, called bool, waited time.Duration) Step {
	switch {
	case inFlight == 0 || called:
		return Sleep
	case waited < SuspendPatience:
		return Wait
	default:
		return Refuse
	}
}
