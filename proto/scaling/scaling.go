// Package scaling holds the settings of autoscaling, with nothing left to default. A VM's
// spec and NeonVM's annotations both come down to them, and a runner is given them.
package scaling

import (
	"errors"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Settings say how a VM follows its load.
type Settings struct {
	CPU    Resource[units.MilliCPU] `json:"cpu"`
	Memory Resource[units.Bytes]    `json:"memory"`
	// Together gives the VM as many steps of one resource as the other calls for.
	Together bool `json:"together,omitempty"`
	// Headroom is the memory that is reserved beyond the VM's size, to grow into at once.
	Headroom units.Bytes `json:"headroom"`
	// CacheTarget is the share of memory that its use and a working set of files may fill.
	CacheTarget units.Percent `json:"cacheTargetPercent"`
	Boost       Boost         `json:"boost,omitzero"`
	// Postgres, unless nil, has the caches of a Postgres in the guest follow the VM's memory.
	Postgres *guestapi.Postgres `json:"postgres,omitempty"`
}

// Amount is CPU or memory.
type Amount interface {
	units.MilliCPU | units.Bytes
	String() string
}

// Resource is the settings for CPU, or for memory.
type Resource[T Amount] struct {
	Min T `json:"min"`
	Max T `json:"max"`
	// Step divides every size between the bounds.
	Step T `json:"step"`
	// Target is the share in use above which the VM grows.
	Target units.Percent `json:"targetPercent"`
	// ShrinkAfter is how long less must have been enough.
	ShrinkAfter units.Millis `json:"shrinkAfterMs"`
}

// Boost is the least CPU that a VM has for a time after it boots.
type Boost struct {
	CPU      units.MilliCPU `json:"milliCPU"`
	Duration units.Millis   `json:"durationMs"`
}

// Check fails for settings that no size could be worked out from.
func (s *Settings) Check() error {
	if !s.CPU.usable() || !s.Memory.usable() || s.CacheTarget <= 0 || s.Headroom < 0 {
		return errors.New("the settings of autoscaling are missing or out of order")
	}
	return nil
}

func (r Resource[T]) usable() bool { return 0 < r.Min && r.Min <= r.Max && r.Step > 0 && r.Target > 0 }
