package vm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func templateDisks(names ...string) (disks []v1.Disk) {
	for _, name := range names {
		t := &v1.ClaimTemplate{}
		t.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
		disks = append(disks, v1.Disk{Name: name, VolumeClaimTemplate: t})
	}
	return disks
}

func (w *world) claimObjects() []corev1.PersistentVolumeClaim {
	var l corev1.PersistentVolumeClaimList
	w.must(w.api.List(w.Context(), &l))
	return l.Items
}

func (w *world) claimNames() (names []string) {
	for _, c := range w.claimObjects() {
		names = append(names, c.Name)
	}
	return names
}

func (w *world) bindClaims() {
	for _, c := range w.claimObjects() {
		if c.Spec.VolumeName == "" {
			c.Spec.VolumeName = "volume-" + string(c.UID)
			w.must(w.api.Update(w.Context(), &c))
			c.Status = corev1.PersistentVolumeClaimStatus{
				Phase: corev1.ClaimBound, AccessModes: c.Spec.AccessModes, Capacity: c.Spec.Resources.Requests,
			}
			w.must(w.api.Status().Update(w.Context(), &c))
		}
	}
}

func mounted(p *corev1.Pod) (names []string) {
	for _, c := range pod.ClaimsIn(p) {
		names = append(names, c.Name)
	}
	return names
}

// moving is a VM with two templates. It plays the provisioner, the scheduler, the kubelets and the runners.
type moving struct {
	*scaled
	// whole are the claims that have every write, and movedTo is the mark in each volume that has one.
	whole   []string
	movedTo map[string]string
	// runs is the pod that has the guest.
	runs string
}

func withTemplates(t *testing.T, test func(*moving)) {
	withScaledDisks(t, templateDisks("data", "wal"), func(s *scaled) {
		w := &moving{
			scaled: s, whole: []string{"data-db", "wal-db"}, movedTo: map[string]string{}, runs: s.vm().Status.PodName,
		}
		w.editStatus(func(s *v1.VirtualMachineStatus) { s.StartTime = new(s.Conditions[0].LastTransitionTime) })
		w.bindClaims()
		w.settle()
		test(w)
	})
}

// exit ends a pod's runner, with that result or without a word.
func (w *moving) exit(p *corev1.Pod, result *runnerapi.Result) {
	var message []byte
	if result != nil {
		message, _ = json.Marshal(runnerapi.Observed{Phase: runnerapi.Ended, Result: result})
	}
	p.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name:  runnerpod.RunnerContainer,
		State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: string(message)}},
	}}
	w.must(w.api.Status().Update(w.Context(), p))
}

// tick is one reconcile, after one step of everything else.
func (w *moving) tick() {
	w.Helper()
	w.releaseClaims()
	w.bindClaims()
	s := w.vm().Status
	for _, p := range w.pods() {
		_, ended := pod.Final(&p)
		switch active := s.Migration; {
		case ended:
		case p.DeletionTimestamp != nil:
			w.exit(&p, nil)
		case p.Spec.NodeName == "":
			p.Spec.NodeName = "node-" + p.Name
			w.must(w.api.Update(w.Context(), &p))
		case active != nil && p.Name == active.TargetPodName:
			w.receive(&p, active)
		case p.Name == s.PodName && p.Name != w.runs && active == nil:
			w.boot(&p)
		}
	}
	time.Sleep(3 * time.Second)
	w.step()
	w.drainEvents()
	for _, name := range w.whole {
		if !slices.Contains(w.claimNames(), name) {
			w.Fatalf("claim %s was deleted, and had the data", name)
		}
	}
}

// receive commits in one tick, and tells the controller in the next.
func (w *moving) receive(target *corev1.Pod, active *v1.ActiveMigration) {
	at := func(step runnerapi.MigrationStep) *runnerapi.Migration {
		return &runnerapi.Migration{ID: string(active.UID), Step: step}
	}
	switch {
	case active.Stage != v1.StageSending:
		w.reports(target, runnerapi.Observed{Phase: runnerapi.Receiving, Migration: at(runnerapi.StepListening)})
	case w.runs != target.Name:
		for i, name := range mounted(target) {
			if name != w.whole[i] {
				w.movedTo[w.whole[i]], w.whole[i] = name, name
			}
		}
		w.runs = target.Name
	default:
		w.reports(w.currentPod(), runnerapi.Observed{Phase: runnerapi.Moved, Migration: at(runnerapi.StepCompleted)})
		w.reports(target, w.observed)
	}
}

func (w *moving) boot(p *corev1.Pod) {
	w.Helper()
	for _, name := range mounted(p) {
		if to := w.movedTo[name]; to != "" {
			w.exit(p, &runnerapi.Result{Reason: runnerapi.ReasonStartFailed, MovedTo: to})
			return
		}
	}
	w.equal(fmt.Sprint(mounted(p)), fmt.Sprint(w.whole))
	w.runs = p.Name
	w.reports(p, w.observed)
}

// wantOnlyWholeClaims runs until the VM has one pod, and no claim but those with its data.
func (w *moving) wantOnlyWholeClaims() {
	w.Helper()
	for quiet, ticks := 0, 0; quiet < 2 && ticks < 30; ticks++ {
		before := w.writes
		w.tick()
		quiet++
		if w.writes != before || len(w.pods()) != 1 || w.vm().Status.PodName != w.runs {
			quiet = 0
		}
	}
	w.equal(w.onlyPod().Name, w.runs)
	w.equal(fmt.Sprint(w.claimNames()), fmt.Sprint(w.whole))
	for i, c := range w.claimObjects() {
		w.equal(pod.Uncommitted(&c) || c.DeletionTimestamp != nil, false)
		w.equal(w.vm().Status.Volumes[i].ClaimName, c.Name)
	}
}

func (w *moving) recreateVM() {
	vm := w.vm()
	w.must(w.api.Delete(w.Context(), vm))
	for _, p := range w.pods() {
		w.must(w.api.Delete(w.Context(), &p))
	}
	w.createVM(vm.Spec)
}

const inUseFinalizer = "kubernetes.io/pvc-protection"

// deleteInUse deletes a claim, which stays until releaseClaims finds no pod with it.
func (w *moving) deleteInUse(c *corev1.PersistentVolumeClaim) {
	c.Finalizers = []string{inUseFinalizer}
	w.must(errors.Join(w.api.Update(w.Context(), c), w.api.Delete(w.Context(), c)))
}

func (w *moving) releaseClaims() {
	for _, c := range w.claimObjects() {
		inUse := slices.ContainsFunc(w.pods(), func(p corev1.Pod) bool { return pod.ClaimsIn(&p).Has(c.Name) })
		if c.DeletionTimestamp != nil && !inUse {
			c.Finalizers = nil
			w.must(w.api.Update(w.Context(), &c))
		}
	}
}

func (w *moving) killRunners() {
	for _, p := range w.pods() {
		w.exit(&p, nil)
	}
}

func TestDeletingTheOnlyClaimOfAVolumeMakesNoCopy(t *testing.T) {
	withTemplates(t, func(w *moving) {
		w.deleteInUse(&w.claimObjects()[0])
		w.settle()
		w.equal(w.migrations(), "")
	})
}

func TestACommitIsRecordedWhenTheVMHasBeenDeleted(t *testing.T) {
	withTemplates(t, func(w *moving) {
		w.createMigration("away")
		for len(w.movedTo) == 0 {
			w.tick()
		}
		w.must(w.api.Delete(w.Context(), w.vm()))
		w.exit(w.pod(w.runs), &runnerapi.Result{Reason: runnerapi.ReasonStopped, Started: true})
		w.settle()
		w.equal(len(w.claimNames()), 4)
		w.equal(slices.ContainsFunc(w.claimObjects(), func(c corev1.PersistentVolumeClaim) bool {
			return pod.Uncommitted(&c)
		}), false)
	})
}

func TestAnotherStorageClassMigratesOnlyThatVolume(t *testing.T) {
	withTemplates(t, func(w *moving) {
		w.edit(func(s *v1.VirtualMachineSpec) { s.Disks[1].VolumeClaimTemplate.Spec.StorageClassName = new("fast") })
		w.wantOnlyWholeClaims()
		w.equal(w.migrations(), "Succeeded Completed")
		w.equal(w.whole[0], "data-db")
		w.equal(*w.claimObjects()[1].Spec.StorageClassName, "fast")
	})
}

func TestAMigrationThatMayStayOnTheNodeCopiesNothing(t *testing.T) {
	withTemplates(t, func(w *moving) {
		m := w.createMigration("here")
		m.Spec.PreventMigrationToSameHost = new(false)
		w.must(w.api.Update(w.Context(), m))
		w.wantOnlyWholeClaims()
		w.equal(w.stateOf(m), "Succeeded Completed")
		w.equal(len(w.movedTo), 0)
	})
}

func TestALargerTemplateExpandsTheClaimAndACopyIsNeverSmaller(t *testing.T) {
	withTemplates(t, func(w *moving) {
		request := func(size string) {
			w.edit(func(s *v1.VirtualMachineSpec) {
				s.Disks[0].VolumeClaimTemplate.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse(size)
			})
			w.settle()
		}
		request("3Gi")
		w.equal(w.claimObjects()[0].Spec.Resources.Requests.Storage().String(), "3Gi")
		request("2Gi")
		w.createMigration("away")
		w.wantOnlyWholeClaims()
		w.equal(w.vm().Status.Volumes[0].Capacity.String(), "3Gi")
	})
}

func TestAQuotaThatRefusesTheCopyFailsTheMigration(t *testing.T) {
	withTemplates(t, func(w *moving) {
		w.reconciler.Client = cachedClient{interceptor.NewClient(w.api, interceptor.Funcs{
			Create: func(ctx context.Context, c client.WithWatch, o client.Object, options ...client.CreateOption) error {
				if strings.HasPrefix(o.GetName(), "wal-db.") {
					return apierrors.NewForbidden(corev1.Resource("claims"), o.GetName(), errors.New("exceeded quota"))
				}
				return c.Create(ctx, o, options...)
			},
		}), w.world}
		m := w.createMigration("away")
		w.wantOnlyWholeClaims()
		w.equal(w.stateOf(m), "Failed ClaimRefused")
	})
}

func TestAVMThatHasRunGetsNoBlankClaimForAMissingOne(t *testing.T) {
	withTemplates(t, func(w *moving) {
		w.must(w.api.Delete(w.Context(), &w.claimObjects()[0]))
		w.whole = nil
		w.killRunners()
		for range 5 {
			w.tick()
		}
		w.equal(w.vm().Status.Reason(), v1.ReasonClaimNotFound)
		w.equal(fmt.Sprint(w.claimNames()), "[wal-db]")
	})
}

func TestANewVMDoesNotBootFromAnUncommittedCopyAndSaysWhy(t *testing.T) {
	withTemplates(t, func(w *moving) {
		w.createMigration("away")
		for len(w.claimNames()) < 4 {
			w.tick()
		}
		w.recreateVM()
		w.must(w.api.Delete(w.Context(), &w.claimObjects()[0]))
		w.whole = nil
		for range 5 {
			w.tick()
		}
		w.equal(len(w.pods()), 0)
		why := meta.FindStatusCondition(w.vm().Status.Conditions, v1.ConditionAvailable).Message
		w.equal(strings.Contains(why, "its copy "+w.claimNames()[0]+" is uncommitted"), true)
	})
}

func TestAStaleCacheBootsNoVMFromABlankClaim(t *testing.T) {
	withTemplates(t, func(w *moving) {
		w.createMigration("away")
		w.wantOnlyWholeClaims()
		w.recreateVM()
		w.catchUp(&v1.VirtualMachineList{})
		w.pass()
		w.equal(fmt.Sprint(w.claimNames()), fmt.Sprint(w.whole))
	})
}

func TestAUsersClaimIsReplacedOnlyOnceATemplateNamesIt(t *testing.T) {
	w := newWorld(t)
	w.createClaim(corev1.ReadWriteOnce)
	disks := templateDisks("d")
	disks[0].VolumeClaimTemplate.ClaimName = "data"
	w.scheduled(v1.VirtualMachineSpec{Disks: disks})
	w.equal(fmt.Sprint(w.claimNames(), mounted(w.onlyPod())), "[data] [data]")
	w.equal(w.reasonOf(v1.ConditionUnmovable), "")
	rival := w.createRival(v1.VirtualMachineSpec{Disks: disks})
	w.catchUp()
	w.equal(rival(), v1.ReasonClaimInUse)
}

func TestACorrectedClassReplacesAClaimThatNeverGotAVolume(t *testing.T) {
	w := newWorld(t)
	disks := templateDisks("d")
	disks[0].VolumeClaimTemplate.Spec.StorageClassName = new("fsat")
	w.createVM(v1.VirtualMachineSpec{Disks: disks})
	w.settle()
	w.equal(w.vm().Status.Reason(), v1.ReasonClaimNotBound)
	vm := w.vm()
	vm.Spec.Disks[0].VolumeClaimTemplate.Spec.StorageClassName, vm.Generation = new("fast"), vm.Generation+1
	w.must(w.api.Update(w.Context(), vm))
	w.settle()
	w.equal(*w.claimObjects()[0].Spec.StorageClassName, "fast")
	_, labelled := w.onlyPod().Labels[pod.Claim{Object: &w.claimObjects()[0]}.Label()]
	w.equal(labelled, true)
}

func TestAFirstClaimThatWasRecreatedNeverStandsInForALostCopy(t *testing.T) {
	withTemplates(t, func(w *moving) {
		w.createMigration("away")
		w.wantOnlyWholeClaims()
		w.must(w.api.Delete(w.Context(), &w.claimObjects()[0]))
		blank := &corev1.PersistentVolumeClaim{}
		blank.Namespace, blank.Name = key.Namespace, "data-db"
		w.must(w.api.Create(w.Context(), blank))
		w.whole = nil
		w.killRunners()
		for range 5 {
			w.tick()
		}
		w.equal(w.vm().Status.Reason(), v1.ReasonClaimNotFound)
	})
}

func TestARefusedExpansionIsNotRepeated(t *testing.T) {
	withTemplates(t, func(w *moving) {
		w.forbiddenLabel = pod.VolumeLabel
		w.edit(func(s *v1.VirtualMachineSpec) {
			s.Disks[0].VolumeClaimTemplate.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("3Gi")
		})
		w.settle()
		w.equal(strings.Count(w.drainEvents(), v1.EventExpansionRefused), 1)
	})
}

func TestAFileSystemThatReplacesADeviceIsLarger(t *testing.T) {
	withTemplates(t, func(w *moving) {
		for _, mode := range []corev1.PersistentVolumeMode{corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem} {
			w.edit(func(s *v1.VirtualMachineSpec) { s.Disks[0].VolumeClaimTemplate.Spec.VolumeMode = &mode })
			w.wantOnlyWholeClaims()
		}
		w.equal(w.vm().Status.Volumes[0].Capacity.String(), "1127Mi")
	})
}

func TestCorrectingAClassCancelsTheMigrationThatWaitsForIt(t *testing.T) {
	for _, corrected := range []*string{nil, new("fast")} {
		withTemplates(t, func(w *moving) {
			for _, class := range []*string{new("fsat"), corrected} {
				w.edit(func(s *v1.VirtualMachineSpec) { s.Disks[0].VolumeClaimTemplate.Spec.StorageClassName = class })
				w.settle()
			}
			w.equal(strings.Contains(w.migrations(), "Failed Cancelled"), true)
			w.wantOnlyWholeClaims()
			w.equal(w.whole[0] != "data-db", corrected != nil)
		})
	}
}
