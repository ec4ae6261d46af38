package v1

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/bellows-vm/bellows/proto/units"
)

// Sleep suspends a VM to disk, freeing its CPU and memory, until a client wakes it. All fields can be
// changed while the VM runs.
type Sleep struct {
	// AfterIdle suspends the VM after this long with no traffic on its ports and at most idleCPU in use. Default: never.
	AfterIdle *metav1.Duration `json:"afterIdle,omitempty"`
	// IdleCPU is the highest CPU use that counts as idle. Default: 100m.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	IdleCPU CPU `json:"idleCPU,omitempty"`
	// Reserve is what a suspended VM's pod keeps requested. With Minimum the VM can resume even while the
	// controller or API server is down, or its node is full. With None it cannot. Default: Minimum.
	Reserve SleepReserve `json:"reserve,omitempty"`
	// Request suspends or resumes the VM once, each time it or requestID changes. Clients still wake a VM
	// that was suspended this way.
	Request SleepRequest `json:"request,omitempty"`
	// RequestID is any text. Changing it makes the same request again.
	RequestID string `json:"requestID,omitempty"`
}

// SleepRequest asks to suspend or resume a VM.
// +kubebuilder:validation:Enum=Suspend;Resume
type SleepRequest string

// The requests.
const (
	Suspend SleepRequest = "Suspend"
	Resume  SleepRequest = "Resume"
)

// SleepReserve is what the pod of a sleeping VM keeps requested.
// +kubebuilder:validation:Enum=Minimum;None
type SleepReserve string

const (
	// ReserveMinimum is the VM's minimum CPU, and the memory that its guest could not free.
	ReserveMinimum SleepReserve = "Minimum"
	// ReserveNone is only what its runner needs.
	ReserveNone SleepReserve = "None"
)

// Reserves reports whether a suspended VM keeps capacity reserved to resume in.
func (s *Sleep) Reserves() bool { return s == nil || s.Reserve != ReserveNone }

// DefaultIdleCPU is the default of Sleep.IdleCPU.
const DefaultIdleCPU = CPU(units.CPU / 10)

// Token names the request, as SleepStatus.Request does once it has been acted on.
func (s *Sleep) Token() string {
	switch {
	case s == nil || s.Request == "":
		return ""
	case s.RequestID == "":
		return string(s.Request)
	default:
		return string(s.Request) + "/" + s.RequestID
	}
}

// SleepStatus is the state of a VM that is suspended, or was asked to suspend or resume.
type SleepStatus struct {
	// Request is the latest request that was carried out, as REQUEST or REQUEST/ID.
	Request string `json:"request,omitempty"`
	// Since is when the VM was suspended. It is unset while the VM runs.
	Since *metav1.Time `json:"since,omitempty"`
	// WakeSize is the size that the VM had, and requests again to resume.
	WakeSize *Size `json:"wakeSize,omitempty"`
	// Reserved is the size that its pod keeps requested. It resumes at this size if it is granted no more.
	Reserved *Size `json:"reserved,omitempty"`
	// Saved is the size of its snapshot.
	Saved *resource.Quantity `json:"saved,omitempty"`
	// Waking, if set, is why the VM is waiting to resume.
	Waking string `json:"waking,omitempty"`
}

// Asleep reports whether a VM is suspended. Unlike the phase, it also holds during a migration.
func (s *VirtualMachineStatus) Asleep() bool { return s.Sleep != nil && s.Sleep.Since != nil }

// RestingPhase returns the phase of a live VM that is neither resized nor migrated.
func (s *VirtualMachineStatus) RestingPhase() Phase {
	if s.Asleep() {
		return Sleeping
	}
	return Running
}

func (s *Sleep) validate(p *field.Path) field.ErrorList {
	const longestIdle = 30 * 24 * time.Hour
	if s == nil {
		return nil
	}
	errs := slices.Concat(
		setDuration(new(units.Millis), s.AfterIdle, p.Child("afterIdle"), time.Second, longestIdle),
		between(p.Child("idleCPU"), s.IdleCPU, 0, MaxCPU),
		oneOf(p.Child("reserve"), cmp.Or(s.Reserve, ReserveMinimum), ReserveMinimum, ReserveNone),
		oneOf(p.Child("request"), cmp.Or(s.Request, Resume), Suspend, Resume),
	)
	if len(s.RequestID) > maxRequestIDLength {
		errs = append(errs, field.TooLong(p.Child("requestID"), s.RequestID, maxRequestIDLength))
	}
	return errs
}

// ReasonRunnerTooOld means that the VM's runner is from a release that lacks a feature, such as I/O limits.
const ReasonRunnerTooOld = "RunnerTooOld"
