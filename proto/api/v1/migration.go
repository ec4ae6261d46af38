package v1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// VirtualMachineMigration is one attempt to move a running VM to a new runner.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:singular=neonvmm
// +kubebuilder:printcolumn:name="VM",type=string,JSONPath=`.spec.vmName`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Complete")].reason`
// +kubebuilder:printcolumn:name="Cause",type=string,priority=1,JSONPath=`.metadata.labels.vm\.neon\.tech/migration-cause`
// +kubebuilder:printcolumn:name="From",type=string,JSONPath=`.status.sourceNode`
// +kubebuilder:printcolumn:name="To",type=string,JSONPath=`.status.targetNode`
// +kubebuilder:printcolumn:name="Pause(ms)",type=integer,JSONPath=`.status.info.downtimeMs`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type VirtualMachineMigration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says what moves, where to, and how. Fixed after creation.
	Spec VirtualMachineMigrationSpec `json:"spec"`
	// Status is how far the move has come.
	// +optional
	Status VirtualMachineMigrationStatus `json:"status,omitzero"`
}

const (
	// LabelMigrationCause is on a migration that the controller made, and says why it did.
	LabelMigrationCause = "vm.neon.tech/migration-cause"
	// CauseNoRoomToGrow is a VM whose load needs more than its node has room for.
	CauseNoRoomToGrow = "NoRoomToGrow"
	// CauseEviction is a VM whose pod is being evicted, as in a drain.
	CauseEviction = "Eviction"
	// CauseMakeRoom is a best-effort VM whose room a VM of a higher class needs.
	CauseMakeRoom = "MakeRoom"
	// CauseRebalance is a VM on a node that is above the watermark.
	CauseRebalance = "Rebalance"
	// CauseUpgrade is a VM whose runner is of another release than the controller.
	CauseUpgrade = "Upgrade"
)

// VirtualMachineMigrationList is a list of VirtualMachineMigrations.
//
// +kubebuilder:object:root=true
type VirtualMachineMigrationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []VirtualMachineMigration `json:"items"`
}

// VirtualMachineMigrationSpec says what moves, where to, and how.
type VirtualMachineMigrationSpec struct {
	// VMName names a VirtualMachine in the same namespace.
	VMName string `json:"vmName"`
	// NodeSelector limits the target node, beside the VM's own selector.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// NodeAffinity limits the target node, beside the VM's own affinity.
	NodeAffinity *corev1.NodeAffinity `json:"nodeAffinity,omitempty"`
	// PreventMigrationToSameHost keeps the target off the VM's present node. Default: true.
	PreventMigrationToSameHost *bool `json:"preventMigrationToSameHost,omitempty"`
	// CompletionTimeout is the number of seconds after which the attempt is given up and
	// the VM stays where it is. Default: 3600.
	CompletionTimeout int32 `json:"completionTimeout,omitempty"`
	// Incremental copies only what the guest has written to its root disk. Default: true.
	Incremental *bool `json:"incremental,omitempty"`
	// AllowPostCopy lets a guest that dirties memory too fast run on the target before all
	// its memory is there. A failure of either side then loses the VM. Default: false.
	AllowPostCopy bool `json:"allowPostCopy,omitempty"`
	// AutoConverge slows a guest that dirties memory faster than it is copied. Default: true.
	AutoConverge *bool `json:"autoConverge,omitempty"`
	// MaxBandwidth is the most bytes a second for memory, and for each disk. Default: 1Gi.
	// +optional
	MaxBandwidth resource.Quantity `json:"maxBandwidth,omitzero"`
}

// VirtualMachineMigrationStatus is how far a move has come.
type VirtualMachineMigrationStatus struct {
	// Phase sums up the attempt.
	Phase MigrationPhase `json:"phase,omitempty"`
	// Conditions holds Complete, which says what the attempt waits for or how it ended.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Queue is the migration's place among all those of the cluster.
	// +optional
	Queue QueuePlace `json:"queue,omitzero"`
	// SourcePodName names the runner that the VM leaves.
	SourcePodName string `json:"sourcePodName,omitempty"`
	// SourcePodIP is that runner's address.
	SourcePodIP string `json:"sourcePodIP,omitempty"`
	// SourceNode is that runner's node.
	SourceNode string `json:"sourceNode,omitempty"`
	// TargetPodName names the runner that the VM moves to.
	TargetPodName string `json:"targetPodName,omitempty"`
	// TargetPodIP is that runner's address.
	TargetPodIP string `json:"targetPodIP,omitempty"`
	// TargetNode is that runner's node.
	TargetNode string `json:"targetNode,omitempty"`
	// EndTime is when the attempt ended, in a cluster.
	// +optional
	EndTime metav1.Time `json:"endTime,omitzero"`
	// Info holds live progress, and then the final figures.
	// +optional
	Info MigrationInfo `json:"info,omitzero"`
}

// QueuePlace is what the queue lets a migration do.
type QueuePlace struct {
	// Turn is how far the migration may go.
	Turn Turn `json:"turn,omitempty"`
	// Node is the target's, which TurnSend is good for.
	Node string `json:"node,omitempty"`
	// Reason is why it may go no further, as one word in CamelCase.
	Reason string `json:"reason,omitempty"`
	// Message says the same to a person.
	Message string `json:"message,omitempty"`
}

// Turn is how far a migration may go.
type Turn string

const (
	// TurnWait may not begin.
	TurnWait Turn = "Wait"
	// TurnReserve may make its target, which holds room on a node.
	TurnReserve Turn = "Reserve"
	// TurnSend may send the VM.
	TurnSend Turn = "Send"
)

// Begun reports whether a migration may make its target.
func (t Turn) Begun() bool { return t == TurnReserve || t == TurnSend }

// MigrationPhase sums up a migration.
type MigrationPhase string

// The phases of a migration.
const (
	MigrationPending   MigrationPhase = "Pending"
	MigrationRunning   MigrationPhase = "Running"
	MigrationSucceeded MigrationPhase = "Succeeded"
	MigrationFailed    MigrationPhase = "Failed"
)

// Ended reports whether the attempt is over.
func (p MigrationPhase) Ended() bool { return p == MigrationSucceeded || p == MigrationFailed }

// ConditionComplete is true once a migration has succeeded. Otherwise it says why not.
const ConditionComplete = "Complete"

// MigrationInfo holds a migration's figures.
type MigrationInfo struct {
	// Status is the step that the runners are at.
	Status string `json:"status,omitempty"`
	// TotalTimeMs is the time since the source began.
	TotalTimeMs int64 `json:"totalTimeMs,omitempty"`
	// SetupTimeMs is the time before memory began to move, the copy of the disk included.
	SetupTimeMs int64 `json:"setupTimeMs,omitempty"`
	// DowntimeMs is the time from the pause on the source until the target ran.
	DowntimeMs int64 `json:"downtimeMs,omitempty"`
	// RAM is the progress of memory.
	// +optional
	RAM Transfer `json:"ram,omitzero"`
	// Disk is the progress of the disks.
	// +optional
	Disk Transfer `json:"disk,omitzero"`
	// CPUThrottlePercentage is how much the guest is slowed so that the copy catches up.
	CPUThrottlePercentage int32 `json:"cpuThrottlePercentage,omitempty"`
	// PostCopy is true if the guest was handed to the target ahead of its memory.
	PostCopy bool `json:"postCopy,omitempty"`
}

// Transfer is the progress of a copy.
type Transfer struct {
	// Transferred is the number of bytes sent.
	Transferred int64 `json:"transferred,omitempty"`
	// Remaining is the number of bytes that are known to be left.
	Remaining int64 `json:"remaining,omitempty"`
	// Total is the size of what is copied.
	Total int64 `json:"total,omitempty"`
}

// OnNode returns the affinity of a migration to the node of that name.
func OnNode(name string) *corev1.NodeAffinity {
	named := corev1.NodeSelectorRequirement{
		Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{name},
	}
	return &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{named}}},
	}}
}
