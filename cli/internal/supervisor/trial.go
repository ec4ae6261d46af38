package supervisor

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/bellows-vm/bellows/cli/internal/hostnet"
	"github.com/bellows-vm/bellows/internal/netdev"
)

// TrialCommand is the hidden command of bellows that runs Trial.
const TrialCommand = "try-network"

// TryNetwork finds out whether a supervisor could build its network. Some hosts grant a user
// namespace, and then no power in it.
func TryNetwork(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, TrialCommand)
	cmd.SysProcAttr = isolation()
	switch out, err := cmd.CombinedOutput(); {
	case err == nil:
		return nil
	case cmd.Process == nil:
		return fmt.Errorf("cannot make a network namespace: %w", err)
	default:
		return fmt.Errorf("cannot build a network in a namespace (%w): %s", err, bytes.TrimSpace(out))
	}
}

// Trial builds a network in the caller's namespace, which must be empty.
func Trial() error {
	if _, err := hostnet.New(); err != nil {
		return err
	}
	return netdev.NewTable("trial").Commit()
}
