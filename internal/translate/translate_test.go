package translate_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func at(second int64) metav1.Time { return metav1.NewTime(time.Unix(second, 0)) }

func newVM(t *testing.T) *v1.VirtualMachine {
	t.Helper()
	var vm v1.VirtualMachine
	err := yaml.UnmarshalStrict([]byte(`
metadata: {name: db, generation: 3}
spec:
  targetRevision: {revision: {value: 7, flags: 1}}
  guest:
    cpus: {min: 0.25, use: 1.5, max: 4}
    memorySlotSize: 512Mi
    memorySlots: {min: 1, use: 2, max: 8}
    rootDisk: {image: pg, size: 8Gi}
    command: [postgres]
    args: [-c]
    env: [{name: A, value: b=c}, {name: EMPTY}]
    ports: [{name: a, port: 53}, {name: b, port: 53}, {port: 53, protocol: UDP}]
    appendKernelCmdline: "loglevel=7\n"
    settings: {sysctl: [vm.swappiness=10, "# none"]}`), &vm)
	if err != nil {
		t.Fatal(err)
	}
	vm.Default()
	return &vm
}

type observed = runnerapi.Observed

func healthy(change func(*observed)) observed {
	o := observed{
		Phase:    runnerapi.Running,
		Runtime:  &runnerapi.Runtime{Accelerator: "tcg", CPUScaling: runnerapi.Sysfs},
		Workload: guestapi.State{Running: true},
		Resources: runnerapi.Resources{
			Requested: runnerapi.Size{CPU: 1500, Memory: units.GiB}, Revision: 3,
			CPU: 1500, PluggedVCPUs: 4, OnlineVCPUs: 2, PluggedMemory: units.GiB, OnlineMemory: units.GiB,
		},
	}
	if change != nil {
		change(&o)
	}
	return o
}

func summary(vm *v1.VirtualMachine) string {
	text := string(vm.Status.Phase)
	for _, c := range vm.Status.Conditions {
		text += fmt.Sprintf(" %s=%s(%s)", c.Type, c.Status, c.Reason)
	}
	return text
}

func TestDesired(t *testing.T) {
	want := runnerapi.Desired{
		Size: runnerapi.Size{CPU: 1500, Memory: units.GiB}, Revision: 3, Grace: 60_000,
		Machine: runnerapi.Machine{
			Name: "db", Accelerate: true, ImageHealthCheck: true, SSH: true, CPUScaling: runnerapi.Hotplug,
			KernelArgs: "loglevel=7", MovablePercent: 801,
			Min: runnerapi.Size{CPU: 250, Memory: 512 * units.MiB}, Max: runnerapi.Size{CPU: 4000, Memory: 4 * units.GiB},
			MemoryStep: 512 * units.MiB, RootDiskSize: 8 * units.GiB,
			Sysctls: []guestapi.Sysctl{{Path: "vm/swappiness", Value: "10"}},
			Workload: guestapi.Workload{
				Command: []string{"postgres"}, Args: []string{"-c"}, Env: []string{"A=b=c", "EMPTY="}, Restart: true,
			},
			Network: runnerapi.Network{Ports: []runnerapi.Port{{Number: 53}, {Number: 53, UDP: true}}},
		},
	}
	vm := newVM(t)
	if diff := cmp.Diff(want, translate.Desired(vm)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	vm.Spec.RestartPolicy, vm.Spec.CPUScalingMode, vm.Spec.Guest.MemhpAutoMovableRatio = v1.RestartOnFailure,
		v1.SysfsScaling, new("401")
	want.Machine.Workload.Restart, want.Machine.CPUScaling, want.Machine.MovablePercent = false, runnerapi.Sysfs, 401
	if diff := cmp.Diff(want, translate.Desired(vm)); diff != "" {
		t.Errorf("with other choices (-want +got):\n%s", diff)
	}
}

func TestOutgoing(t *testing.T) {
	var m v1.VirtualMachineMigration
	m.Default()
	target := netip.MustParseAddrPort("127.0.0.1:7")
	want := &runnerapi.Outgoing{
		ID: "m", Secret: []byte("s"), Target: target, Timeout: 3_600_000, Bandwidth: units.GiB, AutoConverge: true,
	}
	got := translate.Outgoing(&m.Spec, runnerapi.Incoming{ID: "m", Secret: []byte("s")}, target)
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.AddrPort{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestStatus(t *testing.T) {
	const well = "Running Available=True(Running)"
	ended := func(reason string) func(*observed) {
		return func(o *observed) {
			o.Phase, o.Result = runnerapi.Ended, &runnerapi.Result{Reason: reason, ExitCode: new(3), Started: true}
		}
	}
	for want, change := range map[string]func(*observed){
		well:                                nil,
		"Pending Available=False(Booting)":  func(o *observed) { o.Phase = runnerapi.Booting },
		"Scaling Available=True(Running)":   func(o *observed) { o.Resources.Resizing = true },
		"Running Available=False(Stopping)": func(o *observed) { o.Phase = runnerapi.Stopping },
		"Running Available=False(WorkloadRestarting)": func(o *observed) {
			o.Workload = guestapi.State{LastExit: &guestapi.Exit{Code: 1}}
		},
		well + " ResizeFailed=True(MemoryInUse)": func(o *observed) {
			o.Resources.Failure = &runnerapi.Problem{Reason: "MemoryInUse"}
		},
		well + " CPULimitNotEnforced=True(NoCgroup)": func(o *observed) {
			o.Resources.Unenforced = &runnerapi.Problem{Reason: "NoCgroup"}
		},
		"Succeeded Available=False(Completed)": ended("Completed"),
		"Succeeded Available=False(Stopped)":   ended("Stopped"),
		"Failed Available=False(OOMKilled)":    ended("OOMKilled"),
	} {
		t.Run(want, func(t *testing.T) {
			vm := newVM(t)
			translate.Status(vm, healthy(change), at(1))
			if summary(vm) != want {
				t.Errorf("got %s", summary(vm))
			}
			first := vm.Status.DeepCopy()
			translate.Status(vm, healthy(change), at(2))
			if diff := cmp.Diff(*first, vm.Status); diff != "" {
				t.Errorf("the same observation changed the status:\n%s", diff)
			}
			translate.Status(vm, healthy(nil), at(3))
			if summary(vm) != well || vm.Status.ExitCode != nil {
				t.Errorf("healthy again: %s, exit code %v", summary(vm), vm.Status.ExitCode)
			}
		})
	}
}

func TestStatusHasTheSizeThatTheGuestConfirms(t *testing.T) {
	vm := newVM(t)
	translate.Status(vm, healthy(func(o *observed) {
		o.Resources.CPU, o.Resources.OnlineMemory = 1000,
			768*units.MiB
	}), at(1))
	s := vm.Status
	if s.CPUs != 1000 || s.MemorySize.String() != "768Mi" || s.Resources.CPU.Requested != 1500 ||
		s.Machine.CPUScalingMode != v1.SysfsScaling {
		t.Errorf("got %+v", s)
	}
}

func TestRevisionIsCopiedOnceInForce(t *testing.T) {
	vm := newVM(t)
	for name, change := range map[string]func(*observed){
		"older generation": func(o *observed) { o.Resources.Revision = 2 },
		"resizing":         func(o *observed) { o.Resources.Resizing = true },
		"failed":           func(o *observed) { o.Resources.Failure = &runnerapi.Problem{} },
		"another size":     func(o *observed) { o.Resources.Requested.CPU = 1000 },
	} {
		translate.Status(vm, healthy(change), at(1))
		if vm.Status.CurrentRevision != nil {
			t.Fatalf("%s: the revision was copied", name)
		}
	}
	check := func(value, second int64) {
		t.Helper()
		want := &v1.RevisionWithTime{Revision: v1.Revision{Value: value, Flags: 1}, UpdatedAt: at(second)}
		if diff := cmp.Diff(want, vm.Status.CurrentRevision); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
	translate.Status(vm, healthy(nil), at(2))
	check(7, 2)
	vm.Generation, vm.Spec.TargetRevision.Revision.Value = 4, 8
	translate.Status(vm, healthy(nil), at(3))
	check(7, 2)
	translate.Status(vm, healthy(func(o *observed) { o.Resources.Revision = 4 }), at(4))
	check(8, 4)
}

func TestRestarts(t *testing.T) {
	for policy, want := range map[v1.RestartPolicy][2]bool{
		"Always": {true, true}, "OnFailure": {false, true}, "Never": {false, false},
	} {
		for i, reason := range []string{"Completed", "GuestPanicked"} {
			if got := translate.Restarts(policy, &runnerapi.Result{Reason: reason}); got != want[i] {
				t.Errorf("%s after %s: %t", policy, reason, got)
			}
		}
	}
	vm := newVM(t)
	translate.Status(vm, healthy(func(o *observed) { o.Resources.Failure = &runnerapi.Problem{} }), at(1))
	translate.Restarting(vm, &runnerapi.Result{Reason: "GuestPanicked", Message: "oops"}, at(2))
	if s := vm.Status; summary(vm) != "Pending Available=False(Restarting)" || s.RestartCount != 1 ||
		s.LastRestartCause != "oops" || s.MemorySize != nil {
		t.Errorf("got %+v", s)
	}
}
