package pod

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Program is a field of a VM's spec that runs a user's program in the pod, outside the guest.
type Program string

// The fields that run a program.
const (
	InitScript          Program = "initScript"
	RunnerImage         Program = "runnerImage"
	ExtraInitContainers Program = "extraInitContainers"
)

// NewPrograms returns the programs in s that are new or changed since was.
func NewPrograms(s, was *v1.VirtualMachineSpec) (found []Program) {
	if s.InitScript != "" && s.InitScript != was.InitScript {
		found = append(found, InitScript)
	}
	if s.RunnerImage != nil && !equality.Semantic.DeepEqual(s.RunnerImage, was.RunnerImage) {
		found = append(found, RunnerImage)
	}
	if len(s.ExtraInitContainers) > 0 && !equality.Semantic.DeepEqual(s.ExtraInitContainers, was.ExtraInitContainers) {
		found = append(found, ExtraInitContainers)
	}
	return found
}

// Forbidden has the programs that an administrator has turned off.
type Forbidden []Program

// TurnedOff is the message for a forbidden Program, whose name follows it.
const TurnedOff = "is turned off in this cluster, by the chart's value allow."

// Add forbids the Program of that name.
func (f *Forbidden) Add(name string) error {
	if all := []Program{InitScript, RunnerImage, ExtraInitContainers}; !slices.Contains(all, Program(name)) {
		return fmt.Errorf("must be one of %s", all)
	}
	*f = append(*f, Program(name))
	return nil
}

// Check fails if a spec has a forbidden program.
func (f Forbidden) Check(s *v1.VirtualMachineSpec) error {
	for _, p := range NewPrograms(s, &v1.VirtualMachineSpec{}) {
		if slices.Contains(f, p) {
			return fmt.Errorf("spec.%s %s%[1]s", p, TurnedOff)
		}
	}
	return nil
}
