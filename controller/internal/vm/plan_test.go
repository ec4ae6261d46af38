package vm

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/controller/internal/migration"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/controller/internal/runners"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

var planTime = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// runningVM is a VM of a fixed size that has that size, 1 CPU and 1Gi, in pod db-0old on node n1.
func runningVM() *input {
	vm := &v1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db", UID: "vm"},
		Spec: v1.VirtualMachineSpec{Guest: v1.Guest{
			CPUs: v1.CPUs{Min: 250, Use: 1000, Max: 4000}, MemorySlots: v1.MemorySlots{Min: 1, Use: 1, Max: 8},
		}},
		Status: v1.VirtualMachineStatus{Phase: v1.Running, PodName: "db-0old", Node: "n1"},
	}
	vm.Default()
	in := &input{
		Settings: Settings{InPlaceResize: true, TargetTimeout: 5 * time.Minute},
		now:      metav1.NewTime(planTime), vm: vm, newPodName: "db-0new",
	}
	size := sized(1000, 1)
	in.current = startedRunner(in, pod.Options{Name: "db-0old", Size: size, Reserve: size}, "n1")
	in.current.Observed = runnerapi.Observed{Phase: runnerapi.Running, Resources: runnerapi.Resources{
		Requested: size, CPU: size.CPU, PluggedMemory: size.Memory, OnlineMemory: size.Memory,
	}}
	return in
}

func startedRunner(in *input, o pod.Options, node string) runner {
	p := pod.New(in.vm, o)
	p.Spec.NodeName, p.Status.PodIP = node, "10.0.0.2"
	p.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: runnerpod.RunnerContainer, Resources: pod.Runner(p).Resources.DeepCopy()},
	}
	return runner{pod: p, hasLink: true}
}

// An edit is one way in which a case differs from runningVM.
type edit = func(*input)

func unstarted(podName string) edit {
	return func(in *input) {
		in.vm.Status, in.current = v1.VirtualMachineStatus{Phase: v1.Pending, PodName: podName}, runner{}
	}
}

func specCPU(cpu v1.CPU) edit { return func(in *input) { in.vm.Spec.Guest.CPUs.Use = cpu } }

func podRequests(size runnerapi.Size) edit {
	return func(in *input) {
		c := pod.Runner(in.current.pod)
		c.Resources = pod.Resources(in.vm, c.Resources, size, false)
	}
}

func kubeletAccepts(in *input) {
	in.current.pod.Status.ContainerStatuses[0].Resources = pod.Runner(in.current.pod).Resources.DeepCopy()
}

func kubeletDefers(in *input) {
	in.current.pod.Status.Conditions = []corev1.PodCondition{{
		Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: corev1.PodReasonDeferred,
	}}
}

func loadNeeds(size runnerapi.Size) edit {
	return func(in *input) {
		in.vm.Spec.Autoscaling = &v1.Autoscaling{MigrateToGrow: new(true), CPU: v1.CPUAutoscaling{Step: 1000}}
		in.current.Observed.Scaling = &runnerapi.Scaling{Needed: size, Requested: size, Granted: sized(1000, 1), Urgent: true}
	}
}

func suspended(wakeReason string) edit {
	return func(in *input) {
		in.current.Observed.Phase = runnerapi.Sleeping
		in.current.Observed.Sleep = &runnerapi.Sleep{
			SuspendNumber: 7, Since: planTime, WakeSize: sized(1000, 1), WakeReason: wakeReason,
		}
	}
}

func queuedMigration(name string, turn v1.Turn) edit {
	return func(in *input) {
		m := &v1.VirtualMachineMigration{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: in.now},
			Status:     v1.VirtualMachineMigrationStatus{Queue: v1.QueuePlace{Turn: turn, Node: "n2"}},
		}
		m.Default()
		in.migrations = append(in.migrations, m)
	}
}

// atStage starts migration m. After StagePlanned, its target listens on node n2.
func atStage(stage v1.MigrationStage, turn v1.Turn) edit {
	return func(in *input) {
		queuedMigration("m", turn)(in)
		active := &v1.ActiveMigration{
			Name: "m", UID: "m", TargetPodName: "db-0tgt", Stage: stage, StartTime: in.now,
			CPUs: 1000, Memory: v1.Quantity(units.GiB),
		}
		in.vm.Status.Migration, in.vm.Status.Phase = active, v1.PreMigrating
		if stage != v1.StagePlanned {
			in.target = startedRunner(in, pod.Options{
				Name: "db-0tgt", Reserve: targetSize(active), Migration: &in.migrations[0].Spec, Source: in.current.pod,
			}, "n2")
			in.target.Observed = inMigration(runnerapi.Receiving, runnerapi.StepListening)
		}
	}
}

func inMigration(phase runnerapi.Phase, step runnerapi.MigrationStep) runnerapi.Observed {
	return runnerapi.Observed{Phase: phase, Migration: &runnerapi.Migration{ID: "m", Step: step}}
}

func after(d time.Duration) edit { return func(in *input) { in.now = metav1.NewTime(planTime.Add(d)) } }

// summary has a plan's requests, and then the statuses that it writes.
func summary(p plan) string {
	var parts []string
	add := func(applies bool, words ...any) {
		if applies {
			parts = append(parts, strings.TrimSpace(fmt.Sprintln(words...)))
		}
	}
	if d := p.currentDesired; d != nil {
		add(true, "size", d.Size.CPU)
		add(d.Grant != nil, "grant", cmp.Or(d.Grant, &runnerapi.Grant{}).Size.CPU)
		add(d.Sleep.ApprovedSuspend != 0, "admit", d.Sleep.ApprovedSuspend)
		add(d.Outgoing != nil && !d.Outgoing.Cancel, "send")
		add(d.Outgoing != nil && d.Outgoing.Cancel, "cancel")
	}
	add(p.targetDesired != nil && p.targetDesired.Incoming.Committed, "relay")
	add(p.provision, "provision")
	if p.createPod != nil {
		add(true, "create", p.createPod.Name)
	}
	if p.resize != nil {
		add(true, "request", p.resize.resources.Requests.Cpu())
	}
	if p.createMigration != nil {
		add(true, "create", p.createMigration.Name)
	}
	for _, u := range p.migrationUpdates {
		add(true, u.updated.Name, u.updated.Status.Phase, migration.State(u.updated).Reason)
	}
	if p.updated != nil {
		s := &p.updated.Status
		add(true, s.Phase, s.PodName)
		add(s.Phase == v1.Pending, s.Reason())
		if c := meta.FindStatusCondition(s.Conditions, v1.ConditionResizePending); c != nil {
			add(true, c.Type, c.Reason)
		}
		if s.Migration != nil {
			add(true, s.Migration.Stage, s.Migration.TargetPodName)
		}
	}
	return strings.Join(parts, ", ")
}

func TestPlan(t *testing.T) {
	two, quota := sized(2000, 1), &runnerapi.Problem{Reason: v1.ReasonResizeRefused}
	sending := atStage(v1.StageSending, v1.TurnSend)
	for _, c := range []struct {
		name  string
		edits []edit
		want  string
	}{
		{"a pod's name is stored first", []edit{unstarted("")}, "provision, Pending db-0new, Starting"},
		{"and then the pod is created", []edit{unstarted("db-0new")}, "create db-0new, Pending db-0new,"},
		{"a refused pod is reported", []edit{
			unstarted("db-0new"), func(in *input) { in.refused.pod = &runnerapi.Problem{Reason: v1.ReasonPodRefused} },
		}, "Pending db-0new, PodRefused"},
		{"no pod is named while an old one may run", []edit{
			func(in *input) { in.pods = []corev1.Pod{*in.current.pod} }, unstarted(""),
		}, "Pending, OldPodRunning"},
		{"a VM yields a contested claim", []edit{
			unstarted("db-0new"), func(in *input) { in.claimConflict = &claimConflict{yield: true} },
		}, "Pending, ClaimInUse"},
		{"a lost runner is replaced", []edit{
			func(in *input) { in.current = runner{State: runners.State{Observed: pod.Gone("db-0old")}} },
		}, "Pending, Restarting"},

		{"an idle VM is left alone", nil, "size 1, Running db-0old"},
		{"the pod grows first", []edit{specCPU(2000)}, "size 1, request 2100m, Scaling db-0old"},
		{"and then the guest", []edit{specCPU(2000), podRequests(two), kubeletAccepts}, "size 2, Scaling db-0old"},
		{"the guest shrinks first", []edit{specCPU(250)}, "size 0.25, Scaling db-0old"},
		{"a quota is reported", []edit{specCPU(2000), func(in *input) { in.refused.resize = quota }},
			"size 1, request 2100m, Running db-0old, ResizePending Refused"},
		{"a resize by hand causes no migration", []edit{specCPU(2000), podRequests(two), kubeletDefers},
			"size 1, Running db-0old, ResizePending Deferred"},

		{"a grant waits for the pod", []edit{loadNeeds(two)}, "size 1, grant 1, request 2100m, Running db-0old"},
		{"and follows it", []edit{loadNeeds(two), podRequests(two), kubeletAccepts}, "size 1, grant 2, Running db-0old"},
		{"an autoscaled VM leaves a full node", []edit{loadNeeds(two), podRequests(two), kubeletDefers},
			"size 1, grant 1, create db-0old-grow, Running db-0old, ResizePending Deferred"},
		{"a pod that holds the maximum needs no grant", []edit{
			loadNeeds(two), podRequests(sized(4000, 8)), kubeletAccepts, func(in *input) { in.InPlaceResize = false },
		}, "size 1, Running db-0old"},

		{"a suspended VM releases its capacity", []edit{suspended("")}, "size 1, request 10m, Sleeping db-0old"},
		{"it resumes with its old size", []edit{suspended("a packet"), specCPU(2000)}, "size 1, admit 7, Sleeping db-0old"},

		{"a migration waits for its turn", []edit{queuedMigration("m", v1.TurnWait)},
			"size 1, m Pending Queued, Running db-0old"},
		{"and for a resize", []edit{queuedMigration("m", v1.TurnReserve), specCPU(250)},
			"size 0.25, m Pending WaitingForVM, Scaling db-0old"},
		{"its timeout counts in the queue", []edit{queuedMigration("m", v1.TurnWait), after(2 * time.Hour)},
			"size 1, m Failed TimedOut, Running db-0old"},
		{"the target's name is stored first, and a second migration queues", []edit{
			queuedMigration("m", v1.TurnReserve), queuedMigration("n", v1.TurnReserve),
		}, "size 1, n Pending WaitingForMigration, PreMigrating db-0old, Planned db-0new"},
		{"then the target is created", []edit{atStage(v1.StagePlanned, v1.TurnReserve)},
			"create db-0tgt, PreMigrating db-0old, Reserving db-0tgt"},
		{"a new size in the spec waits", []edit{atStage(v1.StageReserving, v1.TurnReserve), specCPU(2000)},
			"size 1, request 1100m, m Pending WaitingForTarget, PreMigrating db-0old, Reserving db-0tgt"},
		{"a target from a release without readiness gates is replaced", []edit{
			atStage(v1.StageReserving, v1.TurnSend), func(in *input) { in.target.pod.Spec.ReadinessGates = nil },
		}, "PreMigrating db-0old, Planned db-0new"},
		{"a late target fails the migration", []edit{atStage(v1.StageReserving, v1.TurnReserve), after(5 * time.Minute)},
			"m Failed TargetLate, Running db-0old"},
		{"the decision to send is stored first", []edit{atStage(v1.StageReserving, v1.TurnSend)},
			"size 1, request 1100m, m Pending WaitingForTarget, Migrating db-0old, Sending db-0tgt"},
		{"and then the source sends", []edit{sending},
			"size 1, send, request 1100m, m Running Transferring, Migrating db-0old, Sending db-0tgt"},
		{"a timeout only asks the source to cancel", []edit{sending, after(2 * time.Hour)},
			"size 1, cancel, request 1100m, m Running TimedOut, Migrating db-0old, Sending db-0tgt"},
		{"a commit is relayed, even after a timeout", []edit{sending, after(2 * time.Hour), func(in *input) {
			in.current.Observed = inMigration(runnerapi.Moved, runnerapi.StepCommitted)
		}}, "size 1, send, relay, m Running Transferring, Migrating db-0old, Sending db-0tgt"},
		{"the switchover is stored before the success", []edit{sending, func(in *input) {
			in.current.Observed = inMigration(runnerapi.Moved, runnerapi.StepCompleted)
			in.target.Observed = inMigration(runnerapi.Running, runnerapi.StepCompleted)
		}}, "m Running Transferring, Running db-0tgt"},
		{"a migration of no VM fails", []edit{queuedMigration("m", v1.TurnWait), func(in *input) { in.vm = nil }},
			"m Failed VMNotFound"},
	} {
		build := func() *input {
			in := runningVM()
			for _, edit := range c.edits {
				edit(in)
			}
			return in
		}
		in := build()
		if got := strings.TrimSpace(summary(makePlan(in))); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
		if !reflect.DeepEqual(in, build()) {
			t.Errorf("%s: makePlan changed its input", c.name)
		}
	}
}

func TestResizePendingStandsUnchangedUntilTheKubeletAnswers(t *testing.T) {
	in := runningVM()
	loadNeeds(sized(2000, 1))(in)
	stored := &runnerapi.Problem{Reason: corev1.PodReasonDeferred, Message: "any text; with; separators"}
	translate.Condition(in.vm, v1.ConditionResizePending, stored, in.now)
	c := meta.FindStatusCondition(makePlan(in).updated.Status.Conditions, v1.ConditionResizePending)
	if c == nil || c.Message != stored.Message {
		t.Errorf("the condition is %v", c)
	}
}
