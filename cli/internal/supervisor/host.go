package supervisor

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/internal/systemd"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// StopTimeout is how long a VM may take to shut down: its grace period, and time to resume and to unmount.
func StopTimeout(vm *v1.VirtualMachine) time.Duration {
	return time.Duration(*vm.Spec.TerminationGracePeriodSeconds)*time.Second + time.Minute
}

// leaveLogin moves the VM's processes to where they last until the host shuts down.
func (s *supervisor) leaveLogin() {
	s.warnOf("the VM stays in the systemd unit that started it", systemd.Resident{
		Role: "vm-" + s.Dir.Name(), Helpers: s.Helpers, StopTimeout: StopTimeout(s.record.VM),
	}.Leave())
}

// SuspendAndExit suspends the VM so that no client can wake it, and ends its supervisor.
func (c Client) SuspendAndExit(ctx context.Context) error {
	_, err := c.call(ctx, suspendAndExitPath, nil)
	return err
}

// handleSuspendAndExit replies only with a failure.
func (s *supervisor) handleSuspendAndExit(w http.ResponseWriter, r *http.Request) {
	s.staysAsleep.Store(true)
	if err := s.suspend(r.Context()); err != nil {
		s.staysAsleep.Store(false)
		s.notify()
		reply(w, nil, err)
		return
	}
	s.log.Info("exiting, and leaving the VM suspended")
	// Every orderly end of a run wakes the guest or discards its snapshot, which is made to outlive a kill.
	os.Exit(0)
}

func (s *supervisor) suspend(ctx context.Context) error {
	requested, err := s.saveChange(backend.SleepChange{Request: v1.Suspend, RequestID: rand.Text()[:8]})
	if err != nil {
		return err
	}
	settled := func(vm *v1.VirtualMachine) bool {
		return !vm.Status.Phase.Live() || vm.Status.Sleep != nil && vm.Status.Sleep.Request == requested.Spec.Sleep.Token()
	}
	vm, err := s.vm.WaitFor(ctx, settled)
	if err != nil || vm.Status.Asleep() {
		return err
	}
	if failure := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionSleepFailed); failure != nil {
		return errors.New(failure.Message)
	}
	return errors.New("its guest is not running")
}
