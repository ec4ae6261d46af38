// Package subject is what the benchmark asks of the two things that it compares.
package subject

import (
	"context"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/pgbench"
	"github.com/bellows-vm/bellows/proto/units"
)

// Every VM boots with one vCPU and BootMemory, and has room to grow to the maximums.
const (
	BootMemory = 512 * units.MiB
	MaxMemory  = 4 * units.GiB
	MaxVCPUs   = 4
)

// PostgresPort is the port on which the guest's Postgres listens.
const PostgresPort = 5432

// Side is a way to run VMs: Bellows, or bare QEMU.
type Side interface {
	// Start boots the Postgres image on a fresh disk, and says how long it took until the
	// workload had been executed.
	Start(ctx context.Context) (VM, time.Duration, error)
}

// VM is a running guest. Its methods are timed from call to return, so they do nothing
// that can be left for later.
type VM interface {
	// Postgres says where a client reaches the workload.
	Postgres() pgbench.Server
	// SetMemory returns when the guest has confirmed the size.
	SetMemory(ctx context.Context, size units.Bytes) error
	// AddVCPU returns when one more vCPU is online.
	AddVCPU(ctx context.Context) error
	// Migrate moves the memory and disk of a guest of its boot size to a new QEMU.
	Migrate(ctx context.Context) error
	// Close ends the VM and removes its disk.
	Close() error
}
