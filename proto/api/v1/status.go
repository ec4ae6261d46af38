package v1

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// VirtualMachineStatus is what a VM is. Its sizes are those that the guest confirms.
type VirtualMachineStatus struct {
	// Phase sums up the VM's state.
	Phase Phase `json:"phase,omitempty"`
	// Conditions holds Available, and others only while they apply.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// ObservedGeneration is the newest metadata.generation that the VM has acted on to the
	// end: it reached that size, or a condition says why not.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// StartTime is when the workload first started. It is unset if it never has.
	StartTime *metav1.Time `json:"startTime,omitempty"`
	// RestartCount is how often the VM was booted again after it ended.
	// +optional
	RestartCount int32 `json:"restartCount"`
	// LastRestartCause is why the VM, or its workload, was started again the last time.
	LastRestartCause string `json:"lastRestartCause,omitempty"`
	// WorkloadRestartCount is how often the workload was started again within this boot.
	WorkloadRestartCount int32 `json:"workloadRestartCount,omitempty"`
	// OOMKills is how many processes the guest's kernel has killed for lack of memory within this boot.
	OOMKills int64 `json:"oomKills,omitempty"`
	// Unmeasured means that OOMKills is not known: the runner has yet to ask, or is of a release that never will.
	Unmeasured bool `json:"unmeasured,omitempty"`
	// ExitCode is the workload's, once the VM has ended with it; 128 + n for signal n.
	ExitCode *int32 `json:"exitCode,omitempty"`

	// PodName names the runner that holds the running copy.
	PodName string `json:"podName,omitempty"`
	// PodIP is that runner's address. It changes with a migration.
	PodIP string `json:"podIP,omitempty"`
	// Node is where that runner is.
	Node string `json:"node,omitempty"`
	// ExtraNetIP is the address that survives migration.
	ExtraNetIP string `json:"extraNetIP,omitempty"`
	// ExtraNetMask is its network mask.
	ExtraNetMask string `json:"extraNetMask,omitempty"`

	// CPUs is the number of cores that the guest has.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	CPUs CPU `json:"cpus,omitempty"`
	// MemorySize is the memory that the guest has.
	MemorySize *resource.Quantity `json:"memorySize,omitempty"`
	// Resources follows each size from the request to the guest.
	Resources *Resources `json:"resources,omitempty"`
	// Autoscaling is set while the VM scales itself.
	Autoscaling *AutoscalingStatus `json:"autoscaling,omitempty"`
	// Sleep is set while the VM sleeps, and once it has acted on a request to sleep or to wake.
	Sleep *SleepStatus `json:"sleep,omitempty"`
	// IOLimits are those that are in force.
	IOLimits *IOLimits `json:"ioLimits,omitempty"`
	// Policy is set while a ScalingPolicy selects the VM.
	Policy *AppliedPolicy `json:"policy,omitempty"`
	// Squeeze is set while the VM gives way to one of a higher class.
	Squeeze *Squeeze `json:"squeeze,omitempty"`
	// Machine is what the VM runs on.
	Machine *MachineStatus `json:"machine,omitempty"`

	// Migration is the one that is under way.
	Migration *ActiveMigration `json:"migration,omitempty"`
	// Backoff spaces out the restarts of a VM that keeps ending.
	Backoff *Backoff `json:"backoff,omitempty"`
	// RunnerCertificate is the state of the certificate that the VM's runners show the controller.
	RunnerCertificate *RunnerCertificate `json:"runnerCertificate,omitempty"`

	// SSHSecretName names the Secret that holds the SSH key.
	SSHSecretName string `json:"sshSecretName,omitempty"`
	// TLSSecretName names the Secret that holds the guest's certificate.
	TLSSecretName string `json:"tlsSecretName,omitempty"`
	// CurrentRevision is the newest spec.targetRevision that is in force.
	CurrentRevision *RevisionWithTime `json:"currentRevision,omitempty"`
}

// Phase sums up a VM's state.
type Phase string

// The phases of a VM.
const (
	Pending      Phase = "Pending"
	Running      Phase = "Running"
	Scaling      Phase = "Scaling"
	PreMigrating Phase = "PreMigrating"
	Migrating    Phase = "Migrating"
	Sleeping     Phase = "Sleeping"
	Succeeded    Phase = "Succeeded"
	Failed       Phase = "Failed"
)

// Live reports whether a VM in this phase has booted and has not ended.
func (p Phase) Live() bool {
	return p == Running || p == Scaling || p == PreMigrating || p == Migrating || p == Sleeping
}

// Ended reports whether a VM in this phase has stopped for good, unless it is restarted.
func (p Phase) Ended() bool { return p == Succeeded || p == Failed }

// The types of a VM's conditions.
const (
	// ConditionAvailable is true while the workload runs. Otherwise it says why not.
	ConditionAvailable = "Available"
	// ConditionResizeFailed is present while the guest's size is not the one asked for,
	// and the attempt has ended.
	ConditionResizeFailed = "ResizeFailed"
	// ConditionResizePending is present while the VM waits for room to grow.
	ConditionResizePending = "ResizePending"
	// ConditionCPULimitNotEnforced is present while the VM should have a fraction of a
	// core and nothing holds it to that.
	ConditionCPULimitNotEnforced = "CPULimitNotEnforced"
	// ConditionUnmovable is present while the VM cannot be migrated to another node.
	ConditionUnmovable = "Unmovable"
	// ConditionDiskDegraded is present while a disk lacks its latest files, or its size or the storage for that.
	ConditionDiskDegraded = "DiskDegraded"
	// ConditionSleepFailed is present after the VM could not sleep, or could not resume and was
	// booted from its disks, until it next sleeps. It is also present while the VM fails to wake.
	ConditionSleepFailed = "SleepFailed"
	// ConditionCertificatePending is present while the certificate of spec.tls is not issued.
	ConditionCertificatePending = "CertificatePending"
)

// Reason returns the reason of the condition Available, or "" if there is none yet.
func (s *VirtualMachineStatus) Reason() string {
	if c := meta.FindStatusCondition(s.Conditions, ConditionAvailable); c != nil {
		return c.Reason
	}
	return ""
}

// Resources follows each size from the request to the guest.
type Resources struct {
	// CPU is in cores.
	CPU CPUStages `json:"cpu"`
	// Memory is in bytes.
	Memory MemoryStages `json:"memory"`
}

// CPUStages follows CPU from the request to the guest.
type CPUStages struct {
	// Requested is what the runner was asked for.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	Requested CPU `json:"requested,omitempty"`
	// Plugged is the number of vCPUs in the machine.
	Plugged int32 `json:"plugged"`
	// Online is the number of vCPUs that the guest uses.
	Online int32 `json:"online"`
}

// MemoryStages follows memory from the request to the guest.
type MemoryStages struct {
	// Requested is what the runner was asked for.
	Requested resource.Quantity `json:"requested"`
	// Plugged is the memory in the machine.
	Plugged resource.Quantity `json:"plugged"`
	// Online is the memory that the guest uses.
	Online resource.Quantity `json:"online"`
}

// MachineStatus is what a VM runs on.
type MachineStatus struct {
	// Accelerator is kvm, or tcg for software emulation.
	Accelerator string `json:"accelerator"`
	// CPUScalingMode is the mode in use, which may not be the one in the spec.
	CPUScalingMode CPUScalingMode `json:"cpuScalingMode"`
	// Kernel is the name and release of the guest's kernel.
	Kernel string `json:"kernel,omitempty"`
	// QEMUVersion is the version of QEMU.
	QEMUVersion string `json:"qemuVersion,omitempty"`
	// CPU is set under KVM, unless the VM has QEMU's baseline CPU, qemu64.
	CPU *GuestCPU `json:"cpu,omitempty"`
	// Notes say where the machine differs from the spec, and why.
	Notes []string `json:"notes,omitempty"`
}

// GuestCPU is the processor that a guest sees. It is chosen at boot, and the VM moves only to a node that can run it.
type GuestCPU struct {
	// Model is QEMU's versioned name, such as EPYC-Milan-v1.
	Model string `json:"model"`
	// Vendor is CPUID's, such as AuthenticAMD.
	Vendor string `json:"vendor"`
	// Features are added to the model.
	Features []string `json:"features,omitempty"`
	// TSCKHz is the rate of the time-stamp counter, in kHz.
	TSCKHz int64 `json:"tscKHz,omitempty"`
	// AddressBits is the width of a physical address, if the VM's largest size needs more than every host has.
	AddressBits int32 `json:"addressBits,omitempty"`
}

// ActiveMigration is the controller's record of a migration. It is kept with the VM, so
// that one write decides which runner has the VM, whatever becomes of the migration's object.
type ActiveMigration struct {
	// Name is that of the VirtualMachineMigration.
	Name string `json:"name"`
	// UID is that of the VirtualMachineMigration.
	UID types.UID `json:"uid"`
	// TargetPodName names the runner that the VM moves to.
	TargetPodName string `json:"targetPodName"`
	// Stage is how far the controller has come.
	Stage MigrationStage `json:"stage"`
	// StartTime is when the migration got its turn.
	StartTime metav1.Time `json:"startTime"`
	// CPUs is what the target has room for, and the most that the VM has until the migration is over.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	CPUs CPU `json:"cpus"`
	// Memory is the same for memory.
	Memory resource.Quantity `json:"memory"`
	// Asleep means that the target has room only for a VM that sleeps.
	Asleep bool `json:"asleep,omitempty"`
}

// MigrationStage is how far the controller has come with a migration.
type MigrationStage string

const (
	// StagePlanned has a name for the target's pod.
	StagePlanned MigrationStage = "Planned"
	// StageReserving has made that pod.
	StageReserving MigrationStage = "Reserving"
	// StageSending may have told the source to send.
	StageSending MigrationStage = "Sending"
)

// Backoff is the wait before a VM's latest restart.
type Backoff struct {
	// Delay is its length.
	Delay metav1.Duration `json:"delay"`
	// Until is its end.
	Until metav1.MicroTime `json:"until"`
}

// RunnerCertificate is the state of a certificate, which is in a Secret of the VM's.
type RunnerCertificate struct {
	// Authorities is a digest of the authorities that the runners were told to trust.
	Authorities string `json:"authorities"`
	// RenewTime is when the certificate is replaced.
	RenewTime metav1.Time `json:"renewTime"`
}
