package hotplug

import (
	"fmt"
	"os"
	"sync"
)

// movableRatioFile holds how much movable memory the kernel allows for each unit of its own.
const movableRatioFile = "/sys/module/memory_hotplug/parameters/auto_movable_ratio"

// movableRatio is that setting, which is zero while anyone holds it.
type movableRatio struct {
	path    string
	mu      sync.Mutex
	holders int
	// usual is read only once, so that a failure to restore it is not for good.
	usual []byte
}

// PlugForKernel makes the memory that arrives from now on fit for the kernel's own data,
// until every caller has called release.
func (r *Resources) PlugForKernel() (release func() error, err error) {
	if err := r.ratio.hold(); err != nil {
		return nil, fmt.Errorf("set memory aside for the kernel: %w", err)
	}
	return r.ratio.release, nil
}

func (m *movableRatio) hold() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.usual == nil {
		if m.usual, err = os.ReadFile(m.path); err != nil {
			return err
		}
	}
	if err := os.WriteFile(m.path, []byte("0"), 0); err != nil {
		return err
	}
	m.holders++
	return nil
}

func (m *movableRatio) release() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.holders--; m.holders > 0 {
		return nil
	}
	return os.WriteFile(m.path, m.usual, 0)
}
