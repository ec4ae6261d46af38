package qemu

import "github.com/bellows-vm/bellows/proto/units"

// passCounter counts a migration's passes over memory from samples of its progress. QEMU's own
// count of its searches for written pages will not do: with auto-converge, QEMU 10 also searches
// every 5 s in the middle of a pass.
type passCounter struct {
	passes, syncs int
	// sent is the memory that has been sent or found empty, and left what this pass still has of it.
	sent, left units.Bytes
}

// next takes a sample. A pass ends when what was left at its start has been sent, and QEMU has searched again.
func (c passCounter) next(syncs int, sent, remaining units.Bytes) passCounter {
	c.left, c.sent = min(c.left-(sent-c.sent), remaining), sent
	if c.left <= 0 && syncs > c.syncs {
		c.passes, c.syncs, c.left = c.passes+1, syncs, remaining
	}
	return c
}
