package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// AppliedPolicy is what a ScalingPolicy does to one VM. No policy writes a VM's spec.
type AppliedPolicy struct {
	// Name is the policy's name.
	Name string `json:"name"`
	// UID is the policy's UID.
	UID types.UID `json:"uid,omitempty"`
	// Mode is the policy's mode.
	Mode PolicyMode `json:"mode"`
	// Message says what the policy does to the VM, or why it does nothing.
	Message string `json:"message,omitempty"`
	// Autoscaling applies unless the VM has settings of its own.
	Autoscaling *Autoscaling `json:"autoscaling,omitempty"`
	// Size overrides the size in the spec for as long as that equals SpecSize.
	Size *Size `json:"size,omitempty"`
	// SpecSize is the size that the spec had when Size was chosen.
	SpecSize *Size `json:"specSize,omitempty"`
	// WhenNoRoom applies unless the VM itself says whether it may be migrated.
	WhenNoRoom NoRoomAction `json:"whenNoRoom,omitempty"`

	// Revision is the policy's revision that the VM has been given.
	Revision string `json:"revision,omitempty"`
	// ChangeTime is when the policy last changed the VM, which counts against its budget.
	ChangeTime *metav1.MicroTime `json:"changeTime,omitempty"`
	// Observation is set while an OOM kill or a restart would revert that change.
	Observation *PolicyObservation `json:"observation,omitempty"`
	// Reverted holds the latest reverted changes, oldest first.
	Reverted []RevertedChange `json:"reverted,omitempty"`
}

// PolicyEffect is the part of an AppliedPolicy that changes how a VM runs. Its fields are described there.
type PolicyEffect struct {
	Autoscaling *Autoscaling `json:"autoscaling,omitempty"`
	Size        *Size        `json:"size,omitempty"`
	SpecSize    *Size        `json:"specSize,omitempty"`
	WhenNoRoom  NoRoomAction `json:"whenNoRoom,omitempty"`
}

// Effect returns the part that changes how the VM runs.
func (a *AppliedPolicy) Effect() PolicyEffect {
	return PolicyEffect{Autoscaling: a.Autoscaling, Size: a.Size, SpecSize: a.SpecSize, WhenNoRoom: a.WhenNoRoom}
}

// SetEffect replaces that part.
func (a *AppliedPolicy) SetEffect(e PolicyEffect) {
	a.Autoscaling, a.Size, a.SpecSize, a.WhenNoRoom = e.Autoscaling, e.Size, e.SpecSize, e.WhenNoRoom
}

// PolicyObservation is the baseline for detecting that a change is harmful, and for reverting it.
type PolicyObservation struct {
	// Until is the end of the period. A canary is observed until all canaries have reached theirs.
	Until metav1.MicroTime `json:"until"`
	// Canary is whether the VM is one of those that go first.
	Canary bool `json:"canary,omitempty"`
	// OOMKills is the VM's count at the change.
	OOMKills int64 `json:"oomKills,omitempty"`
	// RestartCount is the VM's count at the change.
	RestartCount int32 `json:"restartCount,omitempty"`
	// WorkloadRestartCount is the VM's count at the change.
	WorkloadRestartCount int32 `json:"workloadRestartCount,omitempty"`
	// Before is what a revert restores.
	// +optional
	Before PolicyEffect `json:"before,omitzero"`
}

// RevertedChange is a change that was reverted.
type RevertedChange struct {
	// Revision is the policy revision that made the change. It does not change the VM again.
	Revision string `json:"revision"`
	// Until is when another revision may make the same change.
	Until metav1.Time `json:"until"`
	// Cause is the harm that was seen.
	Cause string `json:"cause"`
	// Autoscaling is the reverted settings, if any.
	Autoscaling *Autoscaling `json:"autoscaling,omitempty"`
	// Size is the reverted size, if any.
	Size *Size `json:"size,omitempty"`
}
