package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ScalingPolicy brings autoscaling to the VMs of its namespace, step by step.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.spec.mode`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Selected",type=integer,JSONPath=`.status.selected`
// +kubebuilder:printcolumn:name="Applied",type=integer,JSONPath=`.status.applied`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ScalingPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says which VMs, and what is done to them.
	Spec ScalingPolicySpec `json:"spec"`
	// Status is how far the policy has come.
	// +optional
	Status ScalingPolicyStatus `json:"status,omitzero"`
}

// ScalingPolicyList is a list of ScalingPolicies.
//
// +kubebuilder:object:root=true
type ScalingPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ScalingPolicy `json:"items"`
}

// ScalingPolicySpec says which VMs, and what is done to them.
type ScalingPolicySpec struct {
	// Selector chooses VMs by their labels. An empty one chooses all in the namespace. Required.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	// Mode is how far the policy goes. Default: Recommend.
	Mode PolicyMode `json:"mode,omitempty"`
	// Autoscaling is what Canary and Auto give a VM that has no settings of its own. Sizes are
	// fitted to each VM's slots, minimum and maximum.
	// +optional
	Autoscaling Autoscaling `json:"autoscaling,omitzero"`
	// WhenNoRoom is what a VM does when its node has no room for it to grow. Default: Wait.
	WhenNoRoom NoRoomAction `json:"whenNoRoom,omitempty"`
	// MinConfidence is the least that a recommendation needs in mode OneShot. Default: Medium.
	MinConfidence Confidence `json:"minConfidence,omitempty"`
	// CanaryPercent is the share of the VMs that go first in mode Canary, rounded up. Default: 10.
	CanaryPercent *int32 `json:"canaryPercent,omitempty"`
	// ObservationPeriod is how long after a change an OOM kill or a restart reverts it. Default: 30m.
	ObservationPeriod *metav1.Duration `json:"observationPeriod,omitempty"`
	// Budget paces the changes.
	// +optional
	Budget PolicyBudget `json:"budget,omitzero"`
	// Paused makes no further changes, but for reverting those that do harm.
	Paused bool `json:"paused,omitempty"`
}

// PolicyMode is how far a policy goes.
// +kubebuilder:validation:Enum=Observe;Recommend;OneShot;Canary;Auto
type PolicyMode string

const (
	// ModeObserve keeps a history of each VM's use.
	ModeObserve PolicyMode = "Observe"
	// ModeRecommend also recommends sizes.
	ModeRecommend PolicyMode = "Recommend"
	// ModeOneShot gives each VM its recommended size, once.
	ModeOneShot PolicyMode = "OneShot"
	// ModeCanary turns autoscaling on for a share of the VMs, and for the rest once those have done well.
	ModeCanary PolicyMode = "Canary"
	// ModeAuto turns autoscaling on.
	ModeAuto PolicyMode = "Auto"
)

// NoRoomAction is what a VM does when its node has no room for it to grow.
// +kubebuilder:validation:Enum=Wait;Migrate;Restart
type NoRoomAction string

const (
	// NoRoomWait stays as it is until the node has room.
	NoRoomWait NoRoomAction = "Wait"
	// NoRoomMigrate moves to a node that has room.
	NoRoomMigrate NoRoomAction = "Migrate"
	// NoRoomRestart shuts down, and boots at the size that it needs on a node that has room.
	NoRoomRestart NoRoomAction = "Restart"
)

// PolicyBudget paces a policy's changes.
type PolicyBudget struct {
	// VMs is how many may be changed in a cycle. One that is skipped does not count. Default: 10.
	VMs *int32 `json:"vms,omitempty"`
	// Cycle is the length of a cycle. Default: 1m.
	Cycle *metav1.Duration `json:"cycle,omitempty"`
}

// ScalingPolicyStatus is how far a policy has come.
type ScalingPolicyStatus struct {
	// ObservedGeneration is the metadata.generation that this status is of.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Revision is a digest of the spec, without paused and budget. A new one starts a new roll-out.
	Revision string `json:"revision,omitempty"`
	// Phase sums up the roll-out.
	Phase PolicyPhase `json:"phase,omitempty"`
	// Message says what the roll-out waits for, or why it ended.
	Message string `json:"message,omitempty"`
	// Selected is the number of VMs that follow this policy.
	// +optional
	Selected int32 `json:"selected"`
	// Applied is the number that it has changed.
	// +optional
	Applied int32 `json:"applied"`
	// Reverted is the number whose change it has taken back.
	Reverted int32 `json:"reverted,omitempty"`
	// Canary is set in mode Canary.
	// +optional
	Canary CanaryStatus `json:"canary,omitzero"`
}

// CanaryStatus is the trial of one revision.
type CanaryStatus struct {
	// VMs is how many go first.
	VMs int32 `json:"vms,omitempty"`
	// Promoted is whether they have done well.
	Promoted bool `json:"promoted,omitempty"`
	// Harm is what happened to one of them, if they were reverted.
	Harm string `json:"harm,omitempty"`
}

// PolicyPhase sums up a roll-out.
type PolicyPhase string

// The phases of a policy.
const (
	PolicyWatching   PolicyPhase = "Watching"
	PolicyInCanary   PolicyPhase = "Canary"
	PolicyRollingOut PolicyPhase = "RollingOut"
	PolicyComplete   PolicyPhase = "Complete"
	PolicyReverted   PolicyPhase = "Reverted"
	PolicyPaused     PolicyPhase = "Paused"
)
