package signals

import (
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// largestLoan is the kernel's batch: 32 blocks of 4 MiB.
	largestLoan = 128 * units.MiB
	longestLoan = 500 * time.Millisecond
)

// loan hides free page reporting. The kernel takes free pages off its lists while the host
// discards them, which would look like the fastest of allocations. It shows as memory that
// no counter explains, and is believed to be in use only if it stays so.
type loan struct {
	// amount is what was added to the last sample, and since is when that began.
	amount units.Bytes
	since  time.Duration
	// Of the last sample without a loan.
	total, unexplained units.Bytes
	// available is of the last sample.
	available units.Bytes
}

// use returns what a sample means.
func (l loan) use(m procfs.Meminfo, bootMemory units.Bytes, now time.Duration) (loan, guestapi.MemoryUse) {
	unexplained := m.Total - m.Free - m.Anonymous - m.Files - m.KernelData
	amount := min(unexplained-l.unexplained, l.available-m.Available, largestLoan)
	if l.amount == 0 {
		l.since = now
	}
	if amount < notableMemory || m.Total != l.total || now-l.since >= longestLoan {
		amount, l.total, l.unexplained = 0, m.Total, unexplained
	}
	l.amount, l.available = amount, m.Available+amount
	return l, guestapi.MemoryUse{
		At:            units.ToMicros(now),
		HotplugMemory: m.Total - bootMemory,
		Available:     l.available,
		Anonymous:     m.Anonymous,
		Cache:         min(m.Files+m.KernelCaches, l.available),
		Swapped:       m.SwapTotal - m.SwapFree,
	}
}
