package pod

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func bound(modes ...corev1.PersistentVolumeAccessMode) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, AccessModes: modes},
	}
}

func TestEachDiskIsMountedAtItsDesiredSource(t *testing.T) {
	vm := newVM()
	vm.Spec.TLS, vm.Status.SSHSecretName = &v1.TLS{}, SSHSecretName(vm)
	vm.Spec.Disks = []v1.Disk{
		{Name: stateVolume, ConfigMap: &corev1.ConfigMapVolumeSource{}},
		{Name: sshVolume, Secret: &corev1.SecretVolumeSource{}},
		{Name: "tmp", Tmpfs: &v1.Tmpfs{}},
		{
			Name: "directory", ReadOnly: new(true),
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "a"},
		},
		{Name: "device", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "b"}},
	}
	claims := ClaimsOf(vm)
	claims[0].Object, claims[1].Object = bound(), bound()
	claims[1].Object.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	p := New(vm, Options{Claims: claims})

	var names []string
	for _, v := range p.Spec.Volumes {
		equal(t, slices.Contains(names, v.Name), false)
		names = append(names, v.Name)
	}
	at := map[string]string{}
	for _, m := range Runner(p).VolumeMounts {
		at[m.MountPath] = fmt.Sprint(m.Name, " ", m.ReadOnly)
	}
	for _, d := range Runner(p).VolumeDevices {
		at[d.DevicePath] = "block " + d.Name
	}
	var got []string
	m := translate.Desired(vm).Machine
	SetSources(&m)
	for _, d := range m.Disks {
		got = append(got, at[d.Source])
	}
	equal(t, strings.Join(got, ","),
		"bellows-user-bellows-state true,bellows-user-bellows-ssh true,,directory true,block device,bellows-certificate true")
	equal(t, at[Runner(p).Command[slices.Index(Runner(p).Command, "-ssh-dir")+1]], "bellows-ssh true")
	equal(t, fmt.Sprint(p.Finalizers), "["+ClaimsFinalizer+"]")
	equal(t, len(newPod(newVM(), small).Finalizers), 0)
}

func TestVariablesReachTheRunnerAsFiles(t *testing.T) {
	vm, name := newVM(), corev1.LocalObjectReference{Name: "db"}
	vm.Spec.Guest.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: name}}}
	vm.Spec.Guest.Env = []v1.EnvVar{{Name: "LD_PRELOAD", ValueFrom: &corev1.EnvVarSource{
		SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: name, Key: "k"},
	}}}
	m := translate.Desired(vm).Machine
	SetSources(&m)
	volumeOf := func(p *corev1.Pod, e runnerapi.EnvSource) corev1.Volume {
		mounts := Runner(p).VolumeMounts
		name := mounts[slices.IndexFunc(mounts, func(m corev1.VolumeMount) bool { return m.MountPath == e.Source })].Name
		return p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })]
	}
	first := New(vm, Options{})
	target := New(vm, Options{Migration: &v1.VirtualMachineMigrationSpec{PreventMigrationToSameHost: new(false)}})
	equal(t, len(Runner(first).Env)+len(Runner(first).EnvFrom), 0)
	for keys, e := range m.EnvSources {
		v := volumeOf(first, e)
		equal(t, len(validation.IsDNS1123Label(v.Name)), 0)
		equal(t, fmt.Sprint(v.Secret.SecretName, len(v.Secret.Items), *v.Secret.Optional), fmt.Sprint("db", keys, false))
		equal(t, *volumeOf(target, e).Secret.Optional, true)
	}

	equal(t, m.EnvSources[0].Required, false) // The kubelet has checked that it exists, and it may be empty.
	RequireFiles(vm, &m)
	equal(t, m.EnvSources[0].Required, true)

	event := corev1.Event{Message: "volume " + volumeOf(first, m.EnvSources[1]).Name + ": non-existent secret key: k"}
	failure := MountFailure(vm, &corev1.Pod{}, []corev1.Event{event})
	equal(t, strings.HasPrefix(failure.Message, "the environment needs Secret/db"), true)
}

func TestUnshared(t *testing.T) {
	for name, c := range map[string]struct {
		claim        Claim
		moves, stays bool
	}{
		"RWX":            {Claim{Object: bound(corev1.ReadWriteOnce, corev1.ReadWriteMany)}, true, true},
		"RWO":            {Claim{Object: bound(corev1.ReadWriteOnce)}, false, true},
		"RWOP":           {Claim{Object: bound(corev1.ReadWriteOncePod)}, false, false},
		"ROX, read-only": {Claim{Object: bound(corev1.ReadOnlyMany), ReadOnly: true}, true, true},
		"ROX, written":   {Claim{Object: bound(corev1.ReadWriteOnce, corev1.ReadOnlyMany)}, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, Claims{c.claim}.Unmovable(false) == nil, c.moves)
			equal(t, Claims{c.claim}.Unmovable(true) == nil, c.stays)
		})
	}
}

func TestATargetStaysWithAClaimThatIsNotShared(t *testing.T) {
	m := &v1.VirtualMachineMigrationSpec{PreventMigrationToSameHost: new(false)}
	p := New(newVM(), Options{Migration: m, SourceNode: "n1", Claims: Claims{{Object: bound(corev1.ReadWriteOnce)}}})
	equal(t, fmt.Sprint(
		p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields),
		"[{metadata.name In [n1]}]")
}

func TestCapacityIsWhatTheStorageHas(t *testing.T) {
	claims := Claims{{Disk: "data", Object: bound()}}
	claims[0].Object.Spec.Resources.Requests = list("storage=2Gi")
	equal(t, claims.Capacities()["data"], 2*units.GiB)
	claims[0].Object.Status.Capacity = list("storage=1Gi")
	equal(t, claims.Capacities()["data"], units.GiB)
}

func TestAKernelImageThatFails(t *testing.T) {
	p := New(newVM(), Options{KernelImage: "kernel:1"})
	equal(t, KernelImage(p), "kernel:1")
	equal(t, KernelImage(newPod(newVM(), small)), "")
	p.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: p.Spec.Containers[2].Name, State: corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{ExitCode: 1},
		},
	}}
	equal(t, Obstacle(p).Reason, "KernelImageFailed")
}
