package vm

import (
	"github.com/bellows-vm/bellows/internal/dirs"
	"github.com/bellows-vm/bellows/runner/internal/saved"
)

// newKey returns the key for one sleep. A pod has only one runner in its life, so there the key is
// stored nowhere. On one host a later runner must be able to wake the VM, also after a reboot.
func (r *Runner) newKey() (*saved.Key, error) {
	if r.machine.InContainer {
		return saved.NewKey(), nil
	}
	hostKey, err := dirs.SleepKey()
	if err != nil {
		return nil, err
	}
	return saved.NewLastingKey(hostKey)
}

func (r *Runner) openMemory(s *slumber) (*saved.Memory, error) {
	// The key itself says where the host's was, so this is only a second place to look.
	hostKey, _ := dirs.SleepKey()
	err := s.key.Unwrap(hostKey)
	if err != nil {
		return nil, err
	}
	return r.store().OpenMemory(s.key, s.vm.Asleep.Memory)
}

func (r *Runner) checkMemory(s *slumber) error {
	memory, err := r.openMemory(s)
	if err != nil {
		return err
	}
	defer memory.Close()
	return memory.Check()
}
