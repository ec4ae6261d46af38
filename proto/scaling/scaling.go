// Package scaling holds autoscaling settings with all defaults applied. A VM's spec and NeonVM's
// annotations are both converted to them for the runner.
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
	// Together scales CPU and memory in a fixed ratio, as NeonVM's compute units do.
	Together bool `json:"together,omitempty"`
	// Headroom is the memory that is reserved beyond the VM's size, to grow into at once.
	Headroom units.Bytes `json:"headroom"`
	// CacheTarget is the share of memory that its use and a working set of files may fill.
	CacheTarget units.Percent `json:"cacheTargetPercent"`
	Boost       Boost         `json:"boost,omitzero"`
	// Postgres, if set, tunes the caches of a Postgres in the guest to the VM's memory.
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
	// Step is the granularity of sizes between the bounds.
	Step T `json:"step"`
	// Target is the share in use above which the VM grows.
	Target units.Percent `json:"targetPercent"`
	// ShrinkAfter is how long a smaller size must have sufficed before the VM shrinks.
	ShrinkAfter units.Millis `json:"shrinkAfterMs"`
}

// Boost is a minimum CPU size that applies for a time after boot.
type Boost struct {
	CPU      units.MilliCPU `json:"milliCPU"`
	Duration units.Millis   `json:"durationMs"`
}

// Check rejects settings that the autoscaler cannot work with.
func (s *Settings) Check() error {
	if !s.CPU.usable() || !s.Memory.usable() || s.CacheTarget <= 0 || s.Headroom < 0 {
		return errors.New("the autoscaling settings are incomplete or inconsistent")
	}
	return nil
}

func (r Resource[T]) usable() bool { return 0 < r.Min && r.Min <= r.Max && r.Step > 0 && r.Target > 0 }
