package runnerapi

import "github.com/bellows-vm/bellows/proto/units"

// Size is an amount of CPU and memory.
type Size struct {
	CPU    units.MilliCPU `json:"milliCPU"`
	Memory units.Bytes    `json:"memory"`
}

// Max returns the larger amount of each resource.
func (s Size) Max(o Size) Size { return Size{CPU: max(s.CPU, o.CPU), Memory: max(s.Memory, o.Memory)} }

// Min returns the smaller amount of each resource.
func (s Size) Min(o Size) Size { return Size{CPU: min(s.CPU, o.CPU), Memory: min(s.Memory, o.Memory)} }

// Covers reports whether s has as much of each resource as o.
func (s Size) Covers(o Size) bool { return s.Max(o) == s }

// Add returns the sum of each resource.
func (s Size) Add(o Size) Size { return Size{CPU: s.CPU + o.CPU, Memory: s.Memory + o.Memory} }

// Sub returns the difference of each resource, clamped at zero.
func (s Size) Sub(o Size) Size {
	return Size{CPU: s.CPU - o.CPU, Memory: s.Memory - o.Memory}.Max(Size{})
}
