package v1

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// RestoreFrom starts a VM from a snapshot. Each value is carried out once.
type RestoreFrom struct {
	// Snapshot names a VirtualMachineSnapshot in the same namespace, or a snapshot on the same host.
	Snapshot string `json:"snapshot"`
	// DisksOnly boots from the snapshot's disks, even if it has memory.
	DisksOnly bool `json:"disksOnly,omitempty"`
	// RequestID is any text. Rolling back an existing VM needs one, and another restores the same snapshot again.
	RequestID string `json:"requestID,omitempty"`
}

// RestoreStatus is the state of the latest spec.restoreFrom that was acted on.
type RestoreStatus struct {
	// Request is that value of spec.restoreFrom.
	Request RestoreFrom `json:"request"`
	// Phase is Pending, Restoring, Completed, Refused or Cancelled. A refused restore has changed nothing.
	Phase RestorePhase `json:"phase"`
	// Message says what the restore waits for, or why it was refused or its last attempt failed.
	Message string `json:"message,omitempty"`
	// ID is the same for every attempt at this restore.
	ID string `json:"id,omitempty"`
	// Overwrite means that the VM had run before, so that its volumes may be replaced.
	Overwrite bool `json:"overwrite,omitempty"`
	// Required means that the VM may have no intact data of its own. It does not start until a restore has completed,
	// or spec.restoreFrom is removed.
	Required bool `json:"required,omitempty"`
	// Progress is that of writing the disks.
	// +optional
	Progress Transfer `json:"progress,omitzero"`
	// EndTime is when the restore was completed or refused.
	EndTime *metav1.Time `json:"endTime,omitempty"`
	// Done are the last 32 values of spec.restoreFrom that were carried out, or that a new VM gave up. Setting one
	// again has no effect.
	Done []RestoreFrom `json:"done,omitempty"`
}

// MarkDone makes a request the newest of Done.
func (s *RestoreStatus) MarkDone(from RestoreFrom) {
	const most = 32
	others := slices.DeleteFunc(slices.Clone(s.Done), func(o RestoreFrom) bool { return o == from })
	s.Done = slices.Concat(others[max(len(others)-most+1, 0):], []RestoreFrom{from})
}

// RestorePhase sums up a restore.
type RestorePhase string

// The phases of a restore.
const (
	// RestorePending waits for the snapshot, and has not touched the VM.
	RestorePending RestorePhase = "Pending"
	// RestoreRunning may have begun to write the disks.
	RestoreRunning   RestorePhase = "Restoring"
	RestoreCompleted RestorePhase = "Completed"
	RestoreRefused   RestorePhase = "Refused"
	RestoreCancelled RestorePhase = "Cancelled"
)

// Ended reports whether the phase is final.
func (p RestorePhase) Ended() bool { return p != RestorePending && p != RestoreRunning }

// PendingRestore returns spec.restoreFrom, or nil if that is done.
func (vm *VirtualMachine) PendingRestore() *RestoreFrom {
	from, last := vm.Spec.RestoreFrom, vm.Status.Restore
	if from != nil && last != nil && slices.Contains(last.Done, *from) {
		return nil
	}
	return from
}

// validateRollback keeps an edit of the manifest that a VM was created from, such as a newer snapshot for future
// branches, from discarding its data.
func (vm *VirtualMachine) validateRollback(old *VirtualMachine) field.ErrorList {
	from, was, last := vm.Spec.RestoreFrom, old.Spec.RestoreFrom, cmp.Or(old.Status.Restore, &RestoreStatus{})
	isNew := last.Required && !last.Overwrite
	if from == nil || from.RequestID != "" || was != nil && *was == *from || isNew || slices.Contains(last.Done, *from) {
		return nil
	}
	return field.ErrorList{field.Required(field.NewPath("spec", "restoreFrom", "requestID"),
		"this would roll the VM back, and discard what it has written: to confirm that, set any text")}
}

func (s *VirtualMachineSpec) validateRestore(p *field.Path) field.ErrorList {
	from := s.RestoreFrom
	if from == nil {
		return nil
	}
	errs := objectName(p.Child("snapshot"), from.Snapshot)
	if len(from.RequestID) > maxRequestIDLength {
		errs = append(errs, field.TooLong(p.Child("requestID"), from.RequestID, maxRequestIDLength))
	}
	return errs
}
