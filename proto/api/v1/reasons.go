package v1

// Reasons of a VM's Available condition. A VM that has ended has one of runnerapi's result reasons instead.
const (
	ReasonRunning            = "Running"
	ReasonSleeping           = "Sleeping"
	ReasonStarting           = "Starting"
	ReasonBooting            = "Booting"
	ReasonImporting          = "Importing"
	ReasonRestoring          = "Restoring"
	ReasonInitializing       = "Initializing"
	ReasonRepairing          = "Repairing"
	ReasonNotReady           = "NotReady"
	ReasonStopping           = "Stopping"
	ReasonRestarting         = "Restarting"
	ReasonWorkloadRestarting = "WorkloadRestarting"
	ReasonRunnerUnreachable  = "RunnerUnreachable"
	ReasonPodDeleted         = "PodDeleted"
	// ReasonTerminated means that a signal, not a command, shut down a VM on one host.
	ReasonTerminated = "Terminated"
)

// Reasons why a VM's pod, or a migration's target pod, cannot be created or cannot start.
const (
	ReasonOldPodRunning     = "OldPodRunning"
	ReasonNoAddress         = "NoAddress"
	ReasonNoIPv4            = "NoIPv4"
	ReasonSSHKeyRefused     = "SSHKeyRefused"
	ReasonPodRefused        = "PodRefused"
	ReasonPodRejected       = "PodRejected"
	ReasonUnschedulable     = "Unschedulable"
	ReasonContainerWaiting  = "Waiting"
	ReasonRootDiskFailed    = "RootDiskFailed"
	ReasonKernelImageFailed = "KernelImageFailed"
	ReasonImportRefused     = "ImportRefused"
	ReasonClaimNotFound     = "ClaimNotFound"
	ReasonClaimDeleted      = "ClaimDeleted"
	ReasonClaimLost         = "ClaimLost"
	ReasonClaimNotBound     = "ClaimNotBound"
	ReasonClaimInUse        = "ClaimInUse"
	ReasonClaimRefused      = "ClaimRefused"
)

// Reasons of the conditions ResizePending (which also uses the kubelet's), Unmovable and CertificatePending.
const (
	ReasonResizeRefused      = "Refused"
	ReasonKubeletError       = "KubeletError"
	ReasonClaimNotShared     = "ClaimNotShared"
	ReasonCertificateRefused = "CertificateRefused"
	ReasonNoCertManager      = "NoCertManager"
	ReasonNotIssued          = "NotIssued"
)

// Reasons of the condition ServiceFailed.
const (
	ReasonServiceNameTaken = "NameTaken"
	ReasonServiceRefused   = "ServiceRefused"
)

// Reasons of a migration's Complete condition while it waits or runs, and once it has succeeded.
const (
	ReasonQueued              = "Queued"
	ReasonNodeLimit           = "NodeLimit"
	ReasonNamespaceLimit      = "NamespaceLimit"
	ReasonClusterLimit        = "ClusterLimit"
	ReasonBackOff             = "BackOff"
	ReasonMakingRoom          = "MakingRoom"
	ReasonWaitingForVM        = "WaitingForVM"
	ReasonWaitingForMigration = "WaitingForMigration"
	ReasonWaitingForTarget    = "WaitingForTarget"
	ReasonTransferring        = "Transferring"
	ReasonCompleted           = "Completed"
)

// Reasons for which the controller or supervisor fails a migration. Those that a runner reports are in runnerapi.
const (
	ReasonVMNotFound       = "VMNotFound"
	ReasonVMEnded          = "VMEnded"
	ReasonNotRunning       = "NotRunning"
	ReasonInterrupted      = "Interrupted"
	ReasonCPUVendorUnknown = "CPUVendorUnknown"
	ReasonLabelsRefused    = "LabelsRefused"
	ReasonTargetLate       = "TargetLate"
	ReasonLostAfterCommit  = "LostAfterCommit"
)

// Reasons of a snapshot. It also has some of a migration's, ReasonRunnerTooOld, and those that a runner reports.
const (
	ReasonCapturing             = "Capturing"
	ReasonStoring               = "Storing"
	ReasonRepositoryUnavailable = "RepositoryUnavailable"
	ReasonSecretRefused         = "SecretRefused"
	ReasonBackupOverdue         = "BackupOverdue"
	ReasonBackupExists          = "BackupExists"
	ReasonBackupNotFound        = "BackupNotFound"
	ReasonBackupDamaged         = "BackupDamaged"
	ReasonDeletionBlocked       = "DeletionBlocked"
)

// Reasons of the events that the controller records. Other events repeat a condition's type or reason, or a
// migration's cause.
const (
	EventStarted             = "Started"
	EventResized             = "Resized"
	EventSlept               = "Slept"
	EventWoke                = "Woke"
	EventScalingDecided      = "ScalingDecided"
	EventScalingFailed       = "ScalingFailed"
	EventMigrating           = "Migrating"
	EventMigrated            = "Migrated"
	EventMigrationCancelled  = "MigrationCancelled"
	EventMigrationFailed     = "MigrationFailed"
	EventSnapshotReady       = "SnapshotReady"
	EventSnapshotFailed      = "SnapshotFailed"
	EventRestored            = "Restored"
	EventBackupExpired       = "BackupExpired"
	EventBackupNotExpired    = "BackupNotExpired"
	EventLeaseRefused        = "LeaseRefused"
	EventEgressPolicyRefused = "EgressPolicyRefused"
	EventFinalizerRefused    = "FinalizerRefused"
	EventMetadataRefused     = "MetadataRefused"
	EventReadinessRefused    = "ReadinessRefused"
	EventLocalStorageReduced = "LocalStorageReduced"
	EventClaimDeleted        = "OldClaimDeleted"
	EventExpansionRefused    = "ExpansionRefused"
	EventSqueezed            = "Squeezed"
	EventRestartToGrow       = "RestartToGrow"
	EventCannotRebalance     = "CannotRebalance"
	EventWouldRebalance      = "WouldRebalance"
	EventPolicyApplied       = "PolicyApplied"
	EventPolicyReverted      = "PolicyReverted"
	EventPolicyReleased      = "PolicyReleased"
	EventCanaryPromoted      = "CanaryPromoted"
	EventCanaryReverted      = "CanaryReverted"
)
