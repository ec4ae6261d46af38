package v1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Autoscaling resizes a VM to match its load, CPU and memory independently. All fields can be changed
// while the VM runs.
type Autoscaling struct {
	// Enabled turns it off when false. Default: true.
	Enabled *bool `json:"enabled,omitempty"`
	// CPU configures CPU scaling.
	// +optional
	CPU CPUAutoscaling `json:"cpu,omitzero"`
	// Memory configures memory scaling.
	// +optional
	Memory MemoryAutoscaling `json:"memory,omitzero"`
	// StartupBoost is extra CPU for a time after the VM boots.
	// +optional
	StartupBoost StartupBoost `json:"startupBoost,omitzero"`
	// MigrateToGrow migrates the VM when its node has no capacity for it to grow. Default: whether it has
	// the label autoscaling.neon.tech/auto-migration-enabled.
	MigrateToGrow *bool `json:"migrateToGrow,omitempty"`
	// Postgres configures tuning the caches of a Postgres in the guest to the VM's memory.
	// +optional
	Postgres PostgresCaches `json:"postgres,omitzero"`
}

// CPUAutoscaling configures CPU scaling.
type CPUAutoscaling struct {
	// Min is the lower bound. Default: guest.cpus.min.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	Min CPU `json:"min,omitempty"`
	// Max is the upper bound. Default: guest.cpus.max.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	Max CPU `json:"max,omitempty"`
	// Step is the granularity of sizes between the bounds. Default: 250m.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	Step CPU `json:"step,omitempty"`
	// TargetPercent is the utilization above which the VM grows. Default: 90.
	TargetPercent *int32 `json:"targetPercent,omitempty"`
	// ShrinkAfter is how long a smaller size must have sufficed before the VM shrinks. Default: 15s.
	ShrinkAfter *metav1.Duration `json:"shrinkAfter,omitempty"`
}

// MemoryAutoscaling configures memory scaling, which is in whole slots.
type MemoryAutoscaling struct {
	// Min is the lower bound. Default: that of guest.memorySlots.
	Min *resource.Quantity `json:"min,omitempty"`
	// Max is the upper bound. Default: that of guest.memorySlots.
	Max *resource.Quantity `json:"max,omitempty"`
	// Headroom is reserved on the node beyond the VM's size, so that it can grow that far
	// without waiting for the kubelet. Default: one slot.
	Headroom *resource.Quantity `json:"headroom,omitempty"`
	// TargetPercent is the utilization, not counting cache, above which the VM grows. Default: 75.
	TargetPercent *int32 `json:"targetPercent,omitempty"`
	// ShrinkAfter is how long a smaller size must have sufficed before the VM shrinks. Default: 30s.
	ShrinkAfter *metav1.Duration `json:"shrinkAfter,omitempty"`
}

// StartupBoost is extra CPU for a time after a VM boots.
type StartupBoost struct {
	// CPUs is the minimum during the boost, within the VM's bounds. Default: 2.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	CPUs CPU `json:"cpus,omitempty"`
	// Duration is how long it lasts, up to 10m. 0s turns it off. Default: 10s.
	Duration *metav1.Duration `json:"duration,omitempty"`
}

// PostgresCaches says how to reach a Postgres in the guest, to size its caches. A guest
// with no Postgres is left alone.
type PostgresCaches struct {
	// Enabled turns the tuning off when false. Default: true.
	Enabled *bool `json:"enabled,omitempty"`
	// User is a role that may run ALTER SYSTEM and log in locally. Default: detected.
	User string `json:"user,omitempty"`
	// Database is the one to connect to. Default: postgres.
	Database string `json:"database,omitempty"`
	// Port chooses among several servers.
	Port int32 `json:"port,omitempty"`
}

// AutoscalingStatus is the autoscaler's state. In a cluster it may be a few seconds old.
type AutoscalingStatus struct {
	// Needed is the size that the load requires, within the bounds.
	Needed Size `json:"needed"`
	// Granted is the size that the VM can grow to without waiting for node capacity.
	Granted Size `json:"granted"`
	// LastDecision is the latest resize that the autoscaler chose.
	LastDecision *ScalingDecision `json:"lastDecision,omitempty"`
}

// ScalingDecision is a resize that the autoscaler chose.
type ScalingDecision struct {
	// Time is when it was made.
	Time metav1.Time `json:"time"`
	// From is the size before.
	From Size `json:"from"`
	// To is the size that was chosen.
	To Size `json:"to"`
	// Reason is one word in CamelCase.
	Reason string `json:"reason"`
	// Message gives the measurements behind it.
	Message string `json:"message"`
	// Failure is why the VM did not get that size.
	Failure string `json:"failure,omitempty"`
}
