package vm

import (
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestOnePodWithAStaleCache(t *testing.T) {
	for name, between := range map[string]func(*world){"same reconciler": func(*world) {}, "restarted": (*world).restart} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.createVM(v1.VirtualMachineSpec{})
			// The cache lags by several passes each time, and never hears of the pod.
			for range 4 {
				w.catchUp(&v1.VirtualMachineList{})
				for range 3 {
					w.pass()
					between(w)
				}
			}
			w.onlyPod()
			w.equal(w.vm().Status.RestartCount, int32(0))
		})
	}
}

func TestOnePodWithStatusConflicts(t *testing.T) {
	w := newWorld(t)
	w.createVM(v1.VirtualMachineSpec{})
	for _, pods := range []int{0, 0, 1} {
		w.catchUp()
		w.must(w.api.Update(t.Context(), w.vm()))
		w.pass()
		w.equal(len(w.pods()), pods)
		w.step()
	}
	w.onlyPod()
}

func TestAnOldCacheDeletesNoPod(t *testing.T) {
	w := newWorld(t)
	w.createVM(v1.VirtualMachineSpec{})
	old := w.vm()
	w.settle()
	w.catchUp()
	w.must(w.cache.Delete(t.Context(), old))
	old.ResourceVersion = ""
	w.must(w.cache.Create(t.Context(), old))
	w.restart()
	w.pass()
	w.onlyPod()
}

func TestNoSecondPodWhileTheOldMayRun(t *testing.T) {
	w := newWorld(t)
	w.scheduled(v1.VirtualMachineSpec{})
	w.must(w.api.Delete(t.Context(), w.vm()))
	w.createVM(v1.VirtualMachineSpec{})
	w.settle()
	w.equal(w.vm().Status.Reason(), "OldPodRunning")
	w.equal(len(w.pods()), 1)

	w.fail(&w.pods()[0])
	w.settle()
	w.equal(w.vm().Status.Reason(), "Starting")
	w.equal(len(w.pods()), 2)
}

func TestRestartsBackOff(t *testing.T) {
	// The bubble's clock stands still, so a back-off ends only when the test says so.
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.scheduled(v1.VirtualMachineSpec{})
		for i, delay := range []time.Duration{250 * time.Millisecond, 500 * time.Millisecond, time.Second} {
			w.fail(w.onlyPod())
			w.settle()
			s := w.vm().Status
			w.equal(s.RestartCount, int32(i+1))
			w.equal(s.Backoff.Delay.Duration, delay)
			w.equal(time.Until(s.Backoff.Until.Time), delay)
			w.equal(len(w.pods()), 0)
			w.editStatus(func(s *v1.VirtualMachineStatus) { s.Backoff.Until = metav1.NowMicro() })
			w.settle()
		}
	})
}

func TestAVMThatEndedKeepsItsPod(t *testing.T) {
	w := newWorld(t)
	w.scheduled(v1.VirtualMachineSpec{RestartPolicy: v1.RestartNever})
	w.fail(w.onlyPod())
	w.settle()
	w.equal(w.vm().Status.Phase, v1.Failed)
	w.onlyPod()
}

func TestAnIdlePassWritesNothing(t *testing.T) {
	w := newWorld(t)
	w.scheduled(v1.VirtualMachineSpec{ExtraNetwork: &v1.ExtraNetwork{Enable: true}})
	w.editStatus(func(s *v1.VirtualMachineStatus) { s.Phase = v1.Running })
	w.writes = 0
	w.step()
	w.restart()
	w.step()
	w.equal(w.writes, 0)
}

func TestALeaseOutlastsThePod(t *testing.T) {
	w := newWorld(t)
	leases := func() int {
		var l coordinationv1.LeaseList
		w.must(w.api.List(t.Context(), &l))
		return len(l.Items)
	}
	w.scheduled(v1.VirtualMachineSpec{ExtraNetwork: &v1.ExtraNetwork{Enable: true}})
	w.must(w.api.Delete(t.Context(), w.vm()))
	w.settle()
	w.equal(leases(), 1)
	w.must(w.api.Delete(t.Context(), &w.pods()[0]))
	w.settle()
	w.equal(leases(), 0)
}

func (w *world) createMigration(name string) *v1.VirtualMachineMigration {
	m := &v1.VirtualMachineMigration{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: name},
		Spec:       v1.VirtualMachineMigrationSpec{VMName: key.Name},
	}
	w.must(w.api.Create(w.Context(), m))
	return m
}

func (w *world) stateOf(m *v1.VirtualMachineMigration) string {
	w.must(w.api.Get(w.Context(), client.ObjectKeyFromObject(m), m))
	w.equal(len(m.Status.Conditions), 1)
	return string(m.Status.Phase) + " " + m.Status.Conditions[0].Reason
}

func TestAMigrationOfAMissingVMFailsOnce(t *testing.T) {
	w := newWorld(t)
	m := w.createMigration("move")
	w.settle()
	w.equal(w.writes, 1)
	w.equal(len(w.events.Events), 1)
	w.equal(<-w.events.Events,
		"Warning MigrationFailed migration move: there is no VirtualMachine db in namespace default")
	w.scheduled(v1.VirtualMachineSpec{})
	w.equal(w.stateOf(m), "Failed VMNotFound")
}

func TestTheSecondMigrationWaits(t *testing.T) {
	w := newWorld(t)
	w.scheduled(v1.VirtualMachineSpec{})
	first, second := w.createMigration("a"), w.createMigration("b")
	w.editStatus(func(s *v1.VirtualMachineStatus) {
		s.Phase, s.Migration = v1.PreMigrating, &v1.ActiveMigration{
			Name: "a", UID: first.UID, TargetPodName: "db-target", Stage: v1.StagePlanned, StartTime: metav1.Now(), CPUs: 1000,
			Memory: v1.Quantity(1 << 30),
		}
	})
	w.settle()
	w.equal(w.stateOf(first), "Pending WaitingForTarget")
	w.equal(w.stateOf(second), "Pending WaitingForMigration")
	w.equal(len(w.pods()), 2)

	w.must(w.api.Delete(t.Context(), first))
	w.settle()
	w.onlyPod()
	w.equal(w.stateOf(second), "Pending WaitingForVM")
}
