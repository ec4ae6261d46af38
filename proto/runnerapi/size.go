package runnerapi

// Add returns the sum of each resource.
func (s Size) Add(o Size) Size { return Size{CPU: s.CPU + o.CPU, Memory: s.Memory + o.Memory} }

// Sub returns the difference of each resource, clamped at zero.
func (s Size) Sub(o Size) Size {
	return Size{CPU: s.CPU - o.CPU, Memory: s.Memory - o.Memory}.Max(Size{})
}
