// Package backend defines what the commands need from the place where VMs run: the Backend interface, and the
// spec changes, list events and readiness checks that its methods exchange. Package local implements it for one
// host, and package kube for a cluster.
package backend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/cli/internal/events"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Backend manages the VMs of one host or one cluster.
type Backend interface {
	events.Source
	Get(ctx context.Context, name string) (*v1.VirtualMachine, error)
	// List may return some VMs together with an error about others.
	List(ctx context.Context, f Filter) ([]v1.VirtualMachine, error)
	// WatchList yields all matching VMs, and then their changes.
	WatchList(ctx context.Context, f Filter) iter.Seq2[[]Event, error]
	// Watch yields a VM, and again at each change. It may stop once the VM has exited.
	Watch(ctx context.Context, name string) iter.Seq2[*v1.VirtualMachine, error]
	// Apply changes a VM's spec and returns the updated VM. It does not wait for the change to take effect.
	Apply(ctx context.Context, name string, change Change) (*v1.VirtualMachine, error)
	// Migrate starts a migration and yields it at each change. Leaving the loop early cancels the migration.
	Migrate(ctx context.Context, m *v1.VirtualMachineMigration) iter.Seq2[*v1.VirtualMachineMigration, error]
	// Logs copies the workload's output to out.
	Logs(ctx context.Context, name string, out io.Writer, o LogOptions) error
	// Runner returns a dialer for the VM's current runner.
	Runner(vm *v1.VirtualMachine) runnerapi.Dialer
	// Checks returns the checks that the doctor command runs.
	Checks() []Check
}

// ErrReplaced is wrapped by the error of CheckSame.
var ErrReplaced = errors.New("was removed, and a new VM has its name")

// CheckSame fails if vm is not the VM with that UID: while a command waits, its VM may be deleted and another
// created under the same name. An empty uid matches any VM.
func CheckSame(uid types.UID, vm *v1.VirtualMachine) error {
	if uid != "" && uid != vm.UID {
		return fmt.Errorf("VM %q %w", vm.Name, ErrReplaced)
	}
	return nil
}
