package runnerapi

// Add returns the sum of each resource.
func (s Size) Add(o Size) Size { return Size{CPU: s.CPU + o.CPU, Memory: s.Memory + o.Memory} }

// Sub returns what s has beyond o, of each resource. That is never below zero.
func (s Size) Sub(o Size) Size {
	return Size{CPU: s.CPU - o.CPU, Memory: s.Memory - o.Memory}.Max(Size{})
}
