package runnerapi

// The reasons of a Migration's Failure. A driver can also report the first four.
const (
	ReasonCancelled         = "Cancelled"
	ReasonTimedOut          = "TimedOut"
	ReasonSourceEnded       = "SourceEnded"
	ReasonTargetFailed      = "TargetFailed"
	ReasonTargetUnreachable = "TargetUnreachable"
	ReasonTargetLost        = "TargetLost"
	ReasonTransferFailed    = "TransferFailed"
	ReasonPauseTooLong      = "PauseTooLong"
	ReasonWorkloadEnded     = "WorkloadEnded"
	// ReasonPostCopyFailed means that the guest was lost, because neither side had all its memory.
	ReasonPostCopyFailed = "PostCopyFailed"
)

// The reasons of the Failure in Resources.
const (
	ReasonCPUNotResized    = "CPUNotResized"
	ReasonMemoryNotResized = "MemoryNotResized"
	ReasonMemoryInUse      = "MemoryInUse"
	// ReasonNotResized means that both CPU and memory failed.
	ReasonNotResized = "NotResized"
)

// The reasons of Observed.Unready.
const (
	ReasonProbePending = "ProbePending"
	ReasonProbeFailed  = "ProbeFailed"
)

const (
	// ReasonNoCgroup is the reason of Resources.Unenforced.
	ReasonNoCgroup = "NoCgroup"
	// ReasonIOLimitsRefused is the reason of the Failure in IOLimitsStatus.
	ReasonIOLimitsRefused = "Refused"
	// ReasonDiskFallsShort is the reason of any DiskProblem except full storage.
	ReasonDiskFallsShort = "FallsShort"
)

// The reasons of an autoscaler's Decision.
const (
	ReasonCPUUse            = "CPUUse"
	ReasonCPUPressure       = "CPUPressure"
	ReasonMemoryUse         = "MemoryUse"
	ReasonMemoryRising      = "MemoryRising"
	ReasonWorkingSet        = "WorkingSet"
	ReasonAllocationWaiting = "AllocationWaiting"
	ReasonOOMKill           = "OOMKill"
	ReasonLowDemand         = "LowDemand"
	ReasonShrinkUndone      = "ShrinkUndone"
	ReasonBounds            = "Bounds"
	ReasonRetry             = "Retry"
	ReasonStartupBoost      = "StartupBoost"
	ReasonBoostExpired      = "BoostExpired"
)
