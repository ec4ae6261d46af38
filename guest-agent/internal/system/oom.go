package system

import (
	"fmt"
	"os"
)

// OOMKill has the kernel kill the process that it would kill when out of memory, which is
// never the agent. It returns before the kill.
func OOMKill() error {
	if err := os.WriteFile("/proc/sysrq-trigger", []byte("f"), 0); err != nil {
		return fmt.Errorf("call the OOM killer: %w", err)
	}
	return nil
}
