package vm

import (
	"fmt"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func (w *scaled) sleeps(waking string) {
	size := sized(1000, 1)
	w.observed = runnerapi.Observed{
		Phase: runnerapi.Sleeping, Resources: runnerapi.Resources{Requested: size},
		Sleep: &runnerapi.Sleep{SuspendNumber: 1, Since: time.Unix(1, 0), WakeSize: size, WakeReason: waking},
	}
	w.reports(w.currentPod(), w.observed)
}

func (w *scaled) wantSleep(want string) {
	w.Helper()
	sleep := w.desired().Sleep
	w.equal(fmt.Sprint(w.vm().Status.Phase, " ", requested(w.currentPod()),
		" ", !sleep.NeedsApproval || sleep.ApprovedSuspend == 1),
		want)
}

func TestASuspendedVMResumesOnlyWithWhatTheKubeletHasAllocated(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.sleeps("")
		w.settle()
		w.wantSleep("Sleeping 10m 48Mi false")

		// The pod's status still shows the old room, which the kubelet may give away any moment.
		w.sleeps("a packet came")
		w.settle()
		w.wantSleep("Sleeping 10m 48Mi false")
		w.kubeletActs()
		w.settle()
		w.wantSleep("Sleeping 1100m 1224Mi false")
		w.converge()
		w.wantSleep("Sleeping 1100m 1224Mi true")
	})
}

func TestAVMThatCannotResumeOnItsNodeMigrates(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.sleeps("")
		w.editSpec(func(a *v1.Autoscaling) { a.MigrateToGrow = nil })
		w.full = true
		w.sleeps("a packet came")
		w.converge()
		w.wantSleep("PreMigrating 1100m 1224Mi false")
		w.equal(requested(w.target()), "1100m 1224Mi")
	})
}

// sleepsWithLeast is sleeps for a runner that can wake with less than it had.
func (w *scaled) sleepsWithLeast(waking string, reserved bool) {
	size := sized(1000, 4)
	w.observed = runnerapi.Observed{
		Phase: runnerapi.Sleeping, Resources: runnerapi.Resources{Requested: size},
		Sleep: &runnerapi.Sleep{
			SuspendNumber: 1, Since: time.Unix(1, 0), WakeSize: size, MinWakeSize: sized(250, 1),
			Reserved: reserved, WakeReason: waking,
		},
	}
	w.converge()
}

func (w *scaled) edit(change func(*v1.VirtualMachineSpec)) {
	vm := w.vm()
	change(&vm.Spec)
	w.must(w.api.Update(w.Context(), vm))
	w.settle()
}

func (w *scaled) wantReserved(want string) {
	w.Helper()
	w.equal(fmt.Sprint(requested(w.currentPod()), " ", w.desired().Sleep.ApprovalTimeout.Duration()), want)
}

func TestASuspendedVMReservesItsMinimumWakeSize(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.has(sized(1000, 4))
		w.sleepsWithLeast("", true)
		w.wantReserved("350m 1224Mi 3s")
		w.equal(pod.Runner(w.currentPod()).Resources.Limits.Cpu().String(), "1100m")

		// The room stays until the runner no longer counts on it.
		w.edit(func(s *v1.VirtualMachineSpec) { s.Sleep = &v1.Sleep{Reserve: v1.ReserveNone} })
		w.wantReserved("350m 1224Mi 0s")
		w.sleepsWithLeast("", false)
		w.wantReserved("10m 48Mi 0s")

		// It may count on it again only once the kubelet has given it.
		w.edit(func(s *v1.VirtualMachineSpec) { s.Sleep = nil })
		w.wantReserved("350m 1224Mi 0s")
		w.converge()
		w.wantReserved("350m 1224Mi 3s")
	})
}

func TestOnAFullNodeOnlyAVMOfAFixedSizeWaitsToBeMoved(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.sleepsWithLeast("", true)
		w.full = true
		w.sleepsWithLeast("a packet came", true)
		w.equal(fmt.Sprint(w.vm().Status.Phase, " ", w.desired().Sleep.ApprovalTimeout.Duration()), "Sleeping 3s")
		w.edit(func(s *v1.VirtualMachineSpec) { s.Autoscaling = nil })
		w.converge()
		w.equal(fmt.Sprint(w.vm().Status.Phase, " ", w.desired().Sleep.ApprovalTimeout.Duration()), "PreMigrating 20s")
	})
}

func TestAVMThatHasWokenByItselfIsGrantedOnlyWhatItsPodHas(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.sleepsWithLeast("", true)
		w.full = true
		w.observe(sized(250, 1))
		w.observed.Sleep = &runnerapi.Sleep{SuspendNumber: 1}
		w.needs(sized(1000, 1), false)
		w.equal(fmt.Sprint(w.desired().Sleep.ApprovedSuspend, w.desired().Grant.Size), fmt.Sprint(1, sized(250, 1)))
		w.full = false
		w.converge()
		w.equal(fmt.Sprint(w.desired().Grant.Size), fmt.Sprint(sized(1000, 1)))
	})
}

func TestAVMOfAFixedSizeThatWakesWithLessMovesToItsSize(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.sleepsWithLeast("", true)
		w.edit(func(s *v1.VirtualMachineSpec) {
			s.Autoscaling, s.Guest.CPUs.Use, s.Guest.MemorySlots.Use = nil, 1000, 4
		})
		w.full = true
		w.sleepsWithLeast("a packet came", true)
		first := w.target().Name

		w.observe(sized(250, 1))
		w.observed.Scaling, w.observed.Sleep, w.observed.RegrowTo = nil, &runnerapi.Sleep{SuspendNumber: 1}, sized(1000, 4)
		w.converge()
		w.equal(w.migrations(), "Pending WaitingForTarget")
		w.equal(w.target().Name, first)
		w.equal(w.desired().Sleep.AwaitingCapacity, true)

		time.Sleep(w.reconciler.Settings.TargetTimeout)
		w.converge()
		w.equal(w.migrations(), "Failed TargetLate")
		w.equal(w.desired().Sleep.AwaitingCapacity, true)
		time.Sleep(firstBackOff)
		w.converge()
		w.equal(requested(w.target()), "1100m 4320Mi")

		// A VM that is only asked to grow stays where it is.
		w.observed.RegrowTo = runnerapi.Size{}
		w.converge()
		w.equal(w.migrations(), "Failed Cancelled, Failed TargetLate")
		w.equal(w.desired().Sleep.AwaitingCapacity, false)
	})
}
