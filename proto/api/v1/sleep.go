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

// Sleep has a VM save its state and give up its CPU and memory, until a client wakes it. All
// of it may change while the VM runs.
type Sleep struct {
	// AfterIdle is how long the VM must have had no traffic on its ports, and little CPU use,
	// to sleep by itself. Default: it never does.
	AfterIdle *metav1.Duration `json:"afterIdle,omitempty"`
	// IdleCPU is the most CPU use that counts as little. Default: 100m.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	IdleCPU CPU `json:"idleCPU,omitempty"`
	// Reserve is what the pod of a sleeping VM keeps requested. With Minimum the VM can wake while
	// the controller or the API server is down, or its node is full. With None it cannot. Default: Minimum.
	Reserve SleepReserve `json:"reserve,omitempty"`
	// Request is acted on once, when it or RequestID changes. A client wakes a VM that was suspended, too.
	Request SleepRequest `json:"request,omitempty"`
	// RequestID is any text. Changing it makes the same request again.
	RequestID string `json:"requestID,omitempty"`
}

// SleepRequest asks a VM to sleep or to wake.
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
	// ReserveMinimum is the VM's least CPU, and the memory that its guest could not give up.
	ReserveMinimum SleepReserve = "Minimum"
	// ReserveNone is only what its runner needs.
	ReserveNone SleepReserve = "None"
)

// Reserves reports whether the VM keeps room to wake in.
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

// SleepStatus is the state of a VM that sleeps, or has been asked to.
type SleepStatus struct {
	// Request is the latest that the VM has acted on, as REQUEST or REQUEST/ID.
	Request string `json:"request,omitempty"`
	// Since is set while the VM sleeps.
	Since *metav1.Time `json:"since,omitempty"`
	// WakeSize is the size that it had, and asks for again in order to wake.
	WakeSize *Size `json:"wakeSize,omitempty"`
	// Reserved is the size that its pod keeps room for, and that it wakes with if it gets no more.
	Reserved *Size `json:"reserved,omitempty"`
	// Saved is the size of its saved state.
	Saved *resource.Quantity `json:"saved,omitempty"`
	// Waking is why it is about to wake, if it is.
	Waking string `json:"waking,omitempty"`
}

// Asleep reports whether a VM sleeps, which it may also do while it is migrated.
func (s *VirtualMachineStatus) Asleep() bool { return s.Sleep != nil && s.Sleep.Since != nil }

// RestingPhase returns the phase of a live VM that is neither resized nor migrated.
func (s *VirtualMachineStatus) RestingPhase() Phase {
	if s.Asleep() {
		return Sleeping
	}
	return Running
}

func (s *Sleep) validate(p *field.Path) field.ErrorList {
	const longestIdle, longestID = 30 * 24 * time.Hour, 128
	if s == nil {
		return nil
	}
	errs := slices.Concat(
		setDuration(new(units.Millis), s.AfterIdle, p.Child("afterIdle"), time.Second, longestIdle),
		between(p.Child("idleCPU"), s.IdleCPU, 0, MaxCPU),
		oneOf(p.Child("reserve"), cmp.Or(s.Reserve, ReserveMinimum), ReserveMinimum, ReserveNone),
		oneOf(p.Child("request"), cmp.Or(s.Request, Resume), Suspend, Resume),
	)
	if len(s.RequestID) > longestID {
		errs = append(errs, field.TooLong(p.Child("requestID"), s.RequestID, longestID))
	}
	return errs
}

// ReasonRunnerTooOld is why a VM that an earlier release runs cannot sleep.
const ReasonRunnerTooOld = "RunnerTooOld"
