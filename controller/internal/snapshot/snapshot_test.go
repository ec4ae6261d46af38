package snapshot

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/bellows-vm/bellows/internal/snapstore"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// world is an API server with the running VM db, and a directory in place of its repository.
type world struct {
	*testing.T
	api    client.Client
	store  snapstore.Dir
	runner runnerapi.Observed
	// outage is the answer of the repository while it is down.
	outage error
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "a", Name: name, UID: types.UID(strings.ToLower(rand.Text()))}
}

func newWorld(t *testing.T) *world {
	w, scheme := &world{T: t, store: snapstore.Dir(t.TempDir())}, runtime.NewScheme()
	w.must(errors.Join(corev1.AddToScheme(scheme), v1.AddToScheme(scheme)))
	vm := &v1.VirtualMachine{ObjectMeta: named("db")}
	vm.Spec.Disks = []v1.Disk{{Name: "d", Secret: &corev1.SecretVolumeSource{SecretName: "password"}}}
	w.api = fake.NewClientBuilder().WithScheme(scheme).
		WithObjectTracker(clienttesting.NewObjectTracker(scheme, serializer.NewCodecFactory(scheme).UniversalDecoder())).
		WithStatusSubresource(&v1.VirtualMachineSnapshot{}).WithIndex(&v1.VirtualMachine{}, byRestore, restoredBy).
		WithObjects(vm, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "a", Finalizers: []string{"test/content"}}},
			&corev1.Secret{ObjectMeta: named(v1.DefaultRepository), Data: map[string][]byte{
				"BELLOWS_REPOSITORY": []byte("s3://bucket"), "BELLOWS_REPOSITORY_PASSWORD": []byte("password"),
				"AWS_ENDPOINT_URL": []byte("http://127.0.0.1:1"), "AWS_ACCESS_KEY_ID": []byte("id"),
				"AWS_SECRET_ACCESS_KEY": []byte("key"),
			}}).Build()
	w.moveTo("first")
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) equal(got, want any) {
	w.Helper()
	if got != want {
		w.Fatalf("got %v, want %v", got, want)
	}
}

func (w *world) editVM(edit func(*v1.VirtualMachine)) *v1.VirtualMachine {
	vm := &v1.VirtualMachine{}
	w.must(w.api.Get(w.Context(), client.ObjectKey{Namespace: "a", Name: "db"}, vm))
	edit(vm)
	w.must(w.api.Update(w.Context(), vm))
	return vm
}

func (w *world) vm() *v1.VirtualMachine { return w.editVM(func(*v1.VirtualMachine) {}) }

func (w *world) moveTo(pod string) {
	w.must(w.api.Create(w.Context(), &corev1.Pod{ObjectMeta: named(pod)}))
	w.editVM(func(vm *v1.VirtualMachine) { vm.Status = v1.VirtualMachineStatus{Phase: v1.Running, PodName: pod} })
	w.runner = runnerapi.Observed{Phase: runnerapi.Running, Snapshot: &runnerapi.Snapshot{}}
}

func (w *world) create(name string, spec v1.VirtualMachineSnapshotSpec) {
	s := &v1.VirtualMachineSnapshot{ObjectMeta: named(name), Spec: spec}
	s.CreationTimestamp = metav1.Now()
	w.must(w.api.Create(w.Context(), s))
}

var ofDB = v1.VirtualMachineSnapshotSpec{VMName: "db"}

const gone = "gone"

// want reconciles twice, each time with a reconciler that remembers nothing, and checks the snapshot's reason.
func (w *world) want(name, reason string) *v1.VirtualMachineSnapshot {
	w.Helper()
	key, s := client.ObjectKey{Namespace: "a", Name: name}, &v1.VirtualMachineSnapshot{}
	var versions [2]string
	for i := range versions {
		_, err := w.reconciler().Reconcile(w.Context(), ctrl.Request{NamespacedName: key})
		w.must(err)
		if w.api.Get(w.Context(), key, s) != nil {
			s.Status.Reason = gone
		}
		versions[i] = s.ResourceVersion
	}
	if s.Status.Reason != reason || versions[0] != versions[1] {
		w.Fatalf("got %+v in the versions %v, want %s and no second write", s.Status, versions, reason)
	}
	return s
}

func (w *world) reconciler() *Reconciler {
	return &Reconciler{
		Client: w.api, Live: w.api, Events: &events.FakeRecorder{}, Repositories: NewRepositories(w.api),
		Observed: func(types.NamespacedName, types.UID) runnerapi.Observed { return w.runner },
		Open:     func(runnerapi.Repository) (snapstore.Store, error) { return w.store, w.outage },
	}
}

// request is what the VM's reconciler would send.
func (w *world) request() *runnerapi.SnapshotRequest {
	var all v1.VirtualMachineSnapshotList
	w.must(w.api.List(w.Context(), &all))
	s := Next(w.vm(), all.Items, w.runner)
	if s == nil {
		return nil
	}
	r, err := Request(s, w.vm(), runnerapi.Repository{}, 0)
	w.must(err)
	return r
}

func (w *world) report(step runnerapi.SnapshotStep, failure *runnerapi.Problem) {
	w.runner.Snapshot = &runnerapi.Snapshot{ID: w.request().ID, Step: step, Failure: failure}
}

func (w *world) commit(name string, vm []byte) {
	writer, err := w.store.Create(w.Context(), name, "db")
	w.must(err)
	defer writer.Close()
	w.must(writer.Commit(w.Context(), &snapstore.Manifest{ID: rand.Text(), Created: time.Now(), VM: vm}))
}

func (w *world) take(name string, spec v1.VirtualMachineSnapshotSpec) *v1.VirtualMachineSnapshot {
	w.Helper()
	w.create(name, spec)
	w.want(name, v1.ReasonQueued)
	w.commit(name, w.request().VM)
	w.report(runnerapi.SnapshotCompleted, nil)
	return w.want(name, v1.ReasonCompleted)
}

func (w *world) stored(name string) bool {
	_, err := os.Stat(filepath.Join(string(w.store), name))
	return err == nil
}

func (w *world) delete(o client.Object) { w.must(w.api.Delete(w.Context(), o)) }

var foreignVM = []byte(`{"metadata":{"name":"other"}}`)

func TestASnapshotOutlivesItsVMAndTakesItsDataAlong(t *testing.T) {
	w := newWorld(t)
	s := w.take("s", ofDB)
	w.equal(w.request() == nil, true)
	w.equal(strings.Join(s.Status.Secrets, " "), "password")
	var source corev1.Secret
	w.must(w.api.Get(t.Context(), client.ObjectKey{Namespace: "a", Name: s.Status.SourceSecretName}, &source))
	w.equal(strings.Contains(string(source.Data[v1.SourceKey]), `"name":"db"`), true)
	w.delete(w.vm())
	w.delete(w.want("s", v1.ReasonCompleted))
	w.want("s", gone)
	w.equal(w.stored("s"), false)
}

func TestARunnerIsAskedForOneSnapshotUntilItsOutcomeIsStored(t *testing.T) {
	w := newWorld(t)
	w.create("z", ofDB)
	w.want("z", v1.ReasonQueued)
	w.report(runnerapi.SnapshotStoring, nil)
	w.want("z", v1.ReasonStoring)
	w.create("a", ofDB)
	w.want("a", v1.ReasonQueued)

	known := w.runner
	w.runner = runnerapi.Observed{}
	w.want("z", v1.ReasonStoring)
	w.runner = known
	w.report(runnerapi.SnapshotFailed, &runnerapi.Problem{Reason: runnerapi.ReasonSnapshotFailed, Message: "no space"})
	w.equal(w.request().To.Name, "z")
	w.equal(w.want("z", runnerapi.ReasonSnapshotFailed).Status.Message, "no space")
	w.equal(w.request().To.Name, "a")
}

func TestAnInterruptedSnapshotIsRepeatedUnlessItWasCommitted(t *testing.T) {
	w := newWorld(t)
	w.create("s", ofDB)
	w.want("s", v1.ReasonQueued)
	first := w.request()
	w.editVM(func(vm *v1.VirtualMachine) { vm.Status.Migration = &v1.ActiveMigration{CPUs: 1000} })
	w.report(runnerapi.SnapshotFailed, &runnerapi.Problem{Reason: runnerapi.ReasonSnapshotInterrupted})
	w.want("s", v1.ReasonWaitingForVM)
	w.moveTo("second")
	w.equal(w.request() == nil, true)
	w.want("s", v1.ReasonQueued)
	w.equal(w.request().ID != first.ID, true)

	w.commit("s", w.request().VM)
	w.delete(w.vm())
	w.equal(w.want("s", v1.ReasonCompleted).Status.Attempt.Number, int32(2))
}

func TestWhyASnapshotFails(t *testing.T) {
	for reason, spoil := range map[string]func(*world){
		v1.ReasonVMNotFound:   func(w *world) { w.editVM(func(vm *v1.VirtualMachine) { vm.UID = "successor" }) },
		v1.ReasonVMEnded:      func(w *world) { w.editVM(func(vm *v1.VirtualMachine) { vm.Status.Phase = v1.Failed }) },
		v1.ReasonRunnerTooOld: func(w *world) { w.runner.Snapshot = nil },
		v1.ReasonBackupExists: func(w *world) { w.commit("s", foreignVM); w.moveTo("second") },
		v1.ReasonInterrupted: func(w *world) {
			for range maxAttempts {
				w.want("s", v1.ReasonQueued)
				w.moveTo(strings.ToLower(rand.Text()))
			}
		},
	} {
		t.Run(reason, func(t *testing.T) {
			w := newWorld(t)
			w.create("s", ofDB)
			w.want("s", v1.ReasonQueued)
			spoil(w)
			w.equal(w.want("s", reason).Status.Phase, v1.SnapshotFailed)
		})
	}
}

func TestOnlyASnapshotThatHasNotBegunGivesUpOnItsRepository(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.create("begun", ofDB)
		w.want("begun", v1.ReasonQueued)
		w.commit("begun", w.request().VM)
		w.report(runnerapi.SnapshotCompleted, nil)
		w.create("new", ofDB)
		w.outage = errors.New("connection refused")
		for _, phase := range []v1.SnapshotPhase{v1.SnapshotPending, v1.SnapshotFailed} {
			w.equal(w.want("new", v1.ReasonRepositoryUnavailable).Status.Phase, phase)
			w.equal(w.want("begun", v1.ReasonRepositoryUnavailable).Status.Phase, v1.SnapshotPending)
			time.Sleep(repositoryTimeout)
		}
		w.delete(w.want("new", v1.ReasonRepositoryUnavailable))
		w.want("new", gone)

		r, request := w.reconciler(), ctrl.Request{NamespacedName: client.ObjectKey{Namespace: "a", Name: "begun"}}
		for _, wait := range []time.Duration{retryInterval, retryInterval + time.Millisecond, 0} {
			result, err := r.Reconcile(t.Context(), request)
			w.must(err)
			w.equal(result.RequeueAfter, wait)
			if wait > retryInterval {
				time.Sleep(wait)
			}
			w.outage = nil
		}
		w.want("begun", v1.ReasonCompleted)
	})
}

func TestAdoption(t *testing.T) {
	w := newWorld(t)
	w.commit("nightly", foreignVM)
	w.create("typo", v1.VirtualMachineSnapshotSpec{BackupName: "nighty"})
	w.equal(strings.Contains(w.want("typo", v1.ReasonBackupNotFound).Status.Message, "[nightly]"), true)
	w.create("s", v1.VirtualMachineSnapshotSpec{BackupName: "nightly"})
	s := w.want("s", v1.ReasonCompleted)
	w.equal(s.Status.VMName, "other")
	w.delete(s)
	w.want("s", gone)
	w.equal(w.stored("nightly"), true)

	w.must(os.Remove(filepath.Join(string(w.store), "nightly", "manifest")))
	w.create("s", v1.VirtualMachineSnapshotSpec{BackupName: "nightly", DeletionPolicy: v1.DeleteData})
	w.delete(w.want("s", v1.ReasonBackupDamaged))
	w.want("s", gone)
	w.equal(w.stored("nightly"), false)
}

func TestADeletionRemovesNoOtherBackupOfThatName(t *testing.T) {
	w := newWorld(t)
	replaced := w.take("s", ofDB)
	w.must(w.store.Remove(t.Context(), "s"))
	w.commit("s", foreignVM)
	w.delete(replaced)
	w.want("s", gone)
	w.create("s", ofDB)
	w.delete(w.want("s", v1.ReasonBackupExists))
	w.want("s", gone)
	w.equal(w.stored("s"), true)
}

func TestADeletionWaitsForTheRunner(t *testing.T) {
	w := newWorld(t)
	w.create("s", ofDB)
	w.want("s", v1.ReasonQueued)
	request := w.request()
	w.report(runnerapi.SnapshotStoring, nil)
	w.delete(w.want("s", v1.ReasonStoring))
	w.want("s", v1.ReasonStoring)
	w.equal(w.request() == nil, true)
	w.commit("s", request.VM)
	w.runner.Snapshot.Step = runnerapi.SnapshotCompleted
	w.want("s", gone)
	w.equal(w.stored("s"), false)
}

func TestNothingBlocksTheDeletionOfANamespaceWhichRemovesNoData(t *testing.T) {
	for name, obstruct := range map[string]func(*world){
		"an outage": func(w *world) { w.outage = errors.New("connection refused") },
		"no Secret": func(w *world) { w.delete(&corev1.Secret{ObjectMeta: named(v1.DefaultRepository)}) },
		"a restore": func(w *world) {
			w.editVM(func(vm *v1.VirtualMachine) { vm.Spec.RestoreFrom = &v1.RestoreFrom{Snapshot: "s"} })
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			s := w.take("s", ofDB)
			obstruct(w)
			w.delete(s)
			w.want("s", v1.ReasonDeletionBlocked)
			w.delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
			w.want("s", gone)
			w.equal(w.stored("s"), true)
		})
	}
}
