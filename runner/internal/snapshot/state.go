package snapshot

import (
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/autoscale"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
	"github.com/bellows-vm/bellows/runner/internal/usage"
)

// State is all that another QEMU needs to take over a VM, apart from its memory and disks. A migration
// sends it and a suspended VM stores it, so its JSON must stay compatible.
type State struct {
	Hardware  qemu.Hardware       `json:"hardware"`
	Runtime   runnerapi.Runtime   `json:"runtime"`
	Resources runnerapi.Resources `json:"resources"`
	Workload  guestapi.State      `json:"workload"`
	// Unready is why the workload is not ready, if it is not.
	Unready *runnerapi.Problem `json:"unready,omitempty"`
	// Scaling is set if the VM is autoscaled.
	Scaling *autoscale.State `json:"scaling,omitempty"`
	// Meter and Load are sent in a migration, but not stored.
	Meter *usage.MeterState `json:"meter,omitempty"`
	Load  *usage.Load       `json:"use,omitempty"`
	// SleepRequest is the last sleep or wake request that was handled.
	SleepRequest string `json:"sleepRequest,omitempty"`
	// Suspended is nil for a running VM.
	Suspended *Suspended `json:"asleep,omitempty"`
	// LogOffset is how much of the workload's output has been written.
	LogOffset int64 `json:"logOffset"`
}

// Suspended is the part of a State that only a suspended VM has.
type Suspended struct {
	Since    time.Time      `json:"since"`
	WakeSize runnerapi.Size `json:"wakeSize"`
	Memory   Checksum       `json:"memory"`
}

// Checksum identifies QEMU's stream of a guest's memory and device state.
type Checksum struct {
	Size   units.Bytes `json:"size"`
	CRC32C uint32      `json:"crc32c"`
}
