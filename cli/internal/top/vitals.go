// Package top is the live view of VMs.
package top

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Source is where the VMs are.
type Source interface {
	List(ctx context.Context, f backend.Filter) ([]v1.VirtualMachine, error)
	WatchList(ctx context.Context, f backend.Filter) iter.Seq2[[]backend.Event, error]
	Runner(vm *v1.VirtualMachine) runnerapi.Dialer
}

// vitalsTimeout is far longer than a runner is silent.
const vitalsTimeout = 15 * time.Second

// hear passes on a VM's vitals until each returns false.
func hear(ctx context.Context, s Source, vm *v1.VirtualMachine, each func(runnerapi.LiveStats) bool) error {
	conn, err := s.Runner(vm).Dial(ctx, runnerapi.LiveStatsPath)
	if err != nil {
		return fmt.Errorf("the use of %s is not known: %w", vm.Name, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for {
		var v runnerapi.LiveStats
		_ = conn.SetReadDeadline(time.Now().Add(vitalsTimeout))
		if err := conn.ReadJSON(&v); err != nil {
			return fmt.Errorf("the use of %s is not known: %w", vm.Name, runnerapi.Cause(err))
		}
		if !each(v) {
			return nil
		}
	}
}

// awake reports whether a VM has a guest that uses anything.
func awake(vm *v1.VirtualMachine) bool { return vm.Status.Phase.Live() && !vm.Status.Asleep() }

// given is what the guest has confirmed.
func given(vm *v1.VirtualMachine) runnerapi.Size {
	if !awake(vm) || vm.Status.MemorySize == nil {
		return runnerapi.Size{}
	}
	return runnerapi.Size{CPU: vm.Status.CPUs.Milli(), Memory: units.Bytes(vm.Status.MemorySize.Value())}
}
