package stats

import (
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// maxReportingBatch is the kernel's batch size: 32 blocks of 4 MiB.
	maxReportingBatch = 128 * units.MiB
	maxReportingTime  = 500 * time.Millisecond
)

// reportingFilter hides free page reporting. The kernel takes free pages off its lists while the host discards them,
// which would look like a very fast allocation. They appear as memory that no counter explains, which counts as used
// only if it stays that way.
type reportingFilter struct {
	// amount is the correction that was added to the last sample, and since is when corrections began.
	amount units.Bytes
	since  time.Duration
	// These are from the last sample without a correction.
	total, unexplained units.Bytes
	// available is of the last sample.
	available units.Bytes
}

// use returns the next state of the filter, and the corrected sample.
func (l reportingFilter) use(
	m procfs.Meminfo, bootMemory units.Bytes, now time.Duration,
) (reportingFilter, guestapi.MemoryUse) {
	unexplained := m.Total - m.Free - m.Anonymous - m.Files - m.KernelData
	amount := min(unexplained-l.unexplained, l.available-m.Available, maxReportingBatch)
	if l.amount == 0 {
		l.since = now
	}
	if amount < notableMemory || m.Total != l.total || now-l.since >= maxReportingTime {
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
