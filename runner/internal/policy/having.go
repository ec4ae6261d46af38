package policy

import "github.com/bellows-vm/bellows/proto/runnerapi"

// WithSize returns the state of a VM that has been brought to that size from outside. It keeps its
// goals, and counts on no more room than it has.
func (s State) WithSize(size runnerapi.Size) State {
	s.CPU.Has, s.CPU.Target, s.CPU.Reach = size.CPU, size.CPU, size.CPU
	s.Memory.Has, s.Memory.Target, s.Memory.Reach = size.Memory, size.Memory, size.Memory
	s.Capacity = capacity{}
	return s
}
