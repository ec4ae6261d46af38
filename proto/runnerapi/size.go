package runnerapi

// Plus returns the sum of each resource.
func (s Size) Plus(o Size) Size { return Size{CPU: s.CPU + o.CPU, Memory: s.Memory + o.Memory} }

// Less returns what s has beyond o, of each resource. That is never below zero.
func (s Size) Less(o Size) Size {
	return Size{CPU: s.CPU - o.CPU, Memory: s.Memory - o.Memory}.Max(Size{})
}
