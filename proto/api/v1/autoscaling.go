package v1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Autoscaling has a VM follow its load, with CPU and memory each on its own. All of it may
// change while the VM runs.
type Autoscaling struct {
	// Enabled turns it off when false. Default: true.
	Enabled *bool `json:"enabled,omitempty"`
	// CPU says how CPU follows the load.
	// +optional
	CPU CPUAutoscaling `json:"cpu,omitzero"`
	// Memory says how memory follows the load.
	// +optional
	Memory MemoryAutoscaling `json:"memory,omitzero"`
	// StartupBoost is extra CPU for a time after the VM boots.
	// +optional
	StartupBoost StartupBoost `json:"startupBoost,omitzero"`
	// MigrateToGrow lets the VM be moved when its node has no room for it to grow.
	// Default: whether it has the label autoscaling.neon.tech/auto-migration-enabled.
	MigrateToGrow *bool `json:"migrateToGrow,omitempty"`
	// Postgres says how the caches of a Postgres in the guest follow the VM's memory.
	// +optional
	Postgres PostgresCaches `json:"postgres,omitzero"`
}

// CPUAutoscaling says how CPU follows the load.
type CPUAutoscaling struct {
	// Min is the least that the VM shrinks to. Default: guest.cpus.min.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	Min CPU `json:"min,omitempty"`
	// Max is the most that it grows to. Default: guest.cpus.max.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	Max CPU `json:"max,omitempty"`
	// Step divides every size between the bounds. Default: 250m.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	Step CPU `json:"step,omitempty"`
	// TargetPercent is the share in use above which the VM grows. Default: 90.
	TargetPercent *int32 `json:"targetPercent,omitempty"`
	// ShrinkAfter is how long less must have been enough. Default: 15s.
	ShrinkAfter *metav1.Duration `json:"shrinkAfter,omitempty"`
}

// MemoryAutoscaling says how memory follows the load. It moves in whole slots.
type MemoryAutoscaling struct {
	// Min is the least that the VM shrinks to. Default: that of guest.memorySlots.
	Min *resource.Quantity `json:"min,omitempty"`
	// Max is the most that it grows to. Default: that of guest.memorySlots.
	Max *resource.Quantity `json:"max,omitempty"`
	// Headroom is reserved on the node beyond the VM's size, so that it can grow that far
	// without waiting for the kubelet. Default: one slot.
	Headroom *resource.Quantity `json:"headroom,omitempty"`
	// TargetPercent is the share in use, not counting cache, above which the VM grows. Default: 75.
	TargetPercent *int32 `json:"targetPercent,omitempty"`
	// ShrinkAfter is how long less must have been enough. Default: 30s.
	ShrinkAfter *metav1.Duration `json:"shrinkAfter,omitempty"`
}

// StartupBoost is extra CPU for a time after a VM boots.
type StartupBoost struct {
	// CPUs is the least that the VM has meanwhile, within its bounds. Default: 2.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	CPUs CPU `json:"cpus,omitempty"`
	// Duration is how long it lasts, up to 10m. 0s turns it off. Default: 10s.
	Duration *metav1.Duration `json:"duration,omitempty"`
}

// PostgresCaches says how to reach a Postgres in the guest, to size its caches. A guest
// with no Postgres is left alone.
type PostgresCaches struct {
	// Enabled leaves Postgres alone when false. Default: true.
	Enabled *bool `json:"enabled,omitempty"`
	// User is a role that may use ALTER SYSTEM and log in locally. Default: found by trying.
	User string `json:"user,omitempty"`
	// Database is the one to connect to. Default: postgres.
	Database string `json:"database,omitempty"`
	// Port chooses among several servers.
	Port int32 `json:"port,omitempty"`
}

// AutoscalingStatus is the state of a VM that scales itself. In a cluster it may be a few
// seconds behind.
type AutoscalingStatus struct {
	// Needed is the size that the load calls for, within the bounds.
	Needed Size `json:"needed"`
	// Granted is the size that the VM can take without waiting for room.
	Granted Size `json:"granted"`
	// LastDecision is the latest change of size that the VM chose.
	LastDecision *ScalingDecision `json:"lastDecision,omitempty"`
}

// ScalingDecision is a change of size that a VM chose.
type ScalingDecision struct {
	// Time is when it was made.
	Time metav1.Time `json:"time"`
	// From is the size before.
	From Size `json:"from"`
	// To is the size that was chosen.
	To Size `json:"to"`
	// Reason is one word in CamelCase.
	Reason string `json:"reason"`
	// Message gives the figures that it rests on.
	Message string `json:"message"`
	// Failure is why the VM did not get that size.
	Failure string `json:"failure,omitempty"`
}
