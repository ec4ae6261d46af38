package backend

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// SleepChange is a change to when a VM sleeps. What is empty stays as it is.
type SleepChange struct {
	Request   v1.SleepRequest `json:"request,omitempty"`
	RequestID string          `json:"requestID,omitempty"`
	// AfterIdle is zero for never.
	AfterIdle *metav1.Duration `json:"afterIdle,omitempty"`
}

// Apply makes the change.
func (s SleepChange) Apply(vm *v1.VirtualMachine) error {
	spec := cmp.Or(vm.Spec.Sleep, &v1.Sleep{})
	vm.Spec.Sleep = spec
	if s.Request != "" {
		spec.Request, spec.RequestID = s.Request, s.RequestID
	}
	spec.AfterIdle = cmp.Or(s.AfterIdle, spec.AfterIdle)
	if spec.AfterIdle != nil && spec.AfterIdle.Duration == 0 {
		spec.AfterIdle = nil
	}
	return nil
}
