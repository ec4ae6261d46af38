package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ScalingPolicy rolls autoscaling or recommended sizes out to the VMs of its namespace.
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

	// Spec selects the VMs, and says what to apply to them.
	Spec ScalingPolicySpec `json:"spec"`
	// Status is the rollout's progress.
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

// ScalingPolicySpec selects VMs, and says what to apply to them.
type ScalingPolicySpec struct {
	// Selector chooses VMs by their labels. An empty one chooses all in the namespace. Required.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	// Mode says what the policy does to the VMs. Default: Recommend.
	Mode PolicyMode `json:"mode,omitempty"`
	// Autoscaling is what Canary and Auto give a VM that has no settings of its own. Sizes are
	// fitted to each VM's slots, minimum and maximum.
	// +optional
	Autoscaling Autoscaling `json:"autoscaling,omitzero"`
	// WhenNoRoom is what a VM does when its node has no capacity for it to grow. Default: Wait.
	WhenNoRoom NoRoomAction `json:"whenNoRoom,omitempty"`
	// MinConfidence is the lowest confidence at which mode OneShot applies a recommendation. Default: Medium.
	MinConfidence Confidence `json:"minConfidence,omitempty"`
	// CanaryPercent is the share of the VMs that go first in mode Canary, rounded up. Default: 10.
	CanaryPercent *int32 `json:"canaryPercent,omitempty"`
	// ObservationPeriod is how long after a change an OOM kill or a restart reverts it. Default: 30m.
	ObservationPeriod *metav1.Duration `json:"observationPeriod,omitempty"`
	// Budget limits the rate of changes.
	// +optional
	Budget PolicyBudget `json:"budget,omitzero"`
	// Paused stops further changes. Harmful changes are still reverted.
	Paused bool `json:"paused,omitempty"`
}

// PolicyMode says what a policy does to its VMs.
// +kubebuilder:validation:Enum=Observe;Recommend;OneShot;Canary;Auto
type PolicyMode string

const (
	// ModeObserve keeps a history of each VM's use.
	ModeObserve PolicyMode = "Observe"
	// ModeRecommend also recommends sizes.
	ModeRecommend PolicyMode = "Recommend"
	// ModeOneShot gives each VM its recommended size, once.
	ModeOneShot PolicyMode = "OneShot"
	// ModeCanary turns autoscaling on for some of the VMs, and for the rest once those have stayed healthy.
	ModeCanary PolicyMode = "Canary"
	// ModeAuto turns autoscaling on.
	ModeAuto PolicyMode = "Auto"
)

// NoRoomAction is what a VM does when its node has no capacity for it to grow.
// +kubebuilder:validation:Enum=Wait;Migrate;Restart
type NoRoomAction string

const (
	// NoRoomWait keeps its size until the node has capacity.
	NoRoomWait NoRoomAction = "Wait"
	// NoRoomMigrate migrates to a node that has capacity.
	NoRoomMigrate NoRoomAction = "Migrate"
	// NoRoomRestart shuts down, and boots at the needed size on a node that has capacity.
	NoRoomRestart NoRoomAction = "Restart"
)

// PolicyBudget limits the rate of a policy's changes.
type PolicyBudget struct {
	// VMs is how many may be changed in a cycle. One that is skipped does not count. Default: 10.
	VMs *int32 `json:"vms,omitempty"`
	// Cycle is the length of a cycle. Default: 1m.
	Cycle *metav1.Duration `json:"cycle,omitempty"`
}

// ScalingPolicyStatus is a rollout's progress.
type ScalingPolicyStatus struct {
	// ObservedGeneration is the metadata.generation that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Revision is a digest of the spec, without paused and budget. A new one starts a new rollout.
	Revision string `json:"revision,omitempty"`
	// Phase sums up the rollout.
	Phase PolicyPhase `json:"phase,omitempty"`
	// Message says what the rollout waits for, or why it ended.
	Message string `json:"message,omitempty"`
	// Selected is the number of VMs that follow this policy.
	// +optional
	Selected int32 `json:"selected"`
	// Applied is the number of VMs that the policy has changed.
	// +optional
	Applied int32 `json:"applied"`
	// Reverted is the number of VMs whose change was reverted.
	Reverted int32 `json:"reverted,omitempty"`
	// Canary is set in mode Canary.
	// +optional
	Canary CanaryStatus `json:"canary,omitzero"`
}

// CanaryStatus is the trial of one revision.
type CanaryStatus struct {
	// VMs is the number of canaries.
	VMs int32 `json:"vms,omitempty"`
	// Promoted is whether the canaries stayed healthy for the observation period.
	Promoted bool `json:"promoted,omitempty"`
	// Harm is the OOM kill or restart that reverted the canaries, if any.
	Harm string `json:"harm,omitempty"`
}

// PolicyPhase sums up a rollout.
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
