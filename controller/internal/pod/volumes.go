package pod

import (
	"cmp"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	// ownPrefix starts the name of every volume that is not a disk of the spec.
	ownPrefix                    = "bellows-"
	sshVolume, certificateVolume = ownPrefix + "ssh", ownPrefix + "certificate"
)

// SSHSecretName is the usual name of the Secret with the key that logs in to a VM.
func SSHSecretName(vm *v1.VirtualMachine) string { return "ssh-neonvm-" + vm.Name }

// TLSSecretName names the Certificate of spec.tls, and is the usual name of its Secret.
func TLSSecretName(vm *v1.VirtualMachine) string { return "tls-neonvm-" + vm.Name }

// SetSources sets the path in the runner's container of each disk and EnvSource that is a volume of the pod.
func SetSources(m *runnerapi.Machine) {
	for i, d := range m.Disks {
		if d.Kind == runnerapi.Files || d.Kind == runnerapi.Volume {
			m.Disks[i].Source = source(d.Name)
		}
	}
	for i, e := range m.EnvSources {
		m.EnvSources[i].Source = source(e.Disk)
	}
}

func source(disk string) string { return path.Join(runnerpod.DisksDir, disk) }

// volumeName is the disk's own where it can be, since extraInitContainers mount it by that.
func volumeName(disk string) string {
	if strings.HasPrefix(disk, ownPrefix) {
		return ownPrefix + "user-" + disk
	} else if id, isEnv := strings.CutPrefix(disk, v1.EnvDiskPrefix); isEnv {
		return ownPrefix + "env-" + id
	}
	return disk
}

func privateSecret(name string) corev1.VolumeSource {
	return corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name, DefaultMode: new(int32(0o400))}}
}

func mount(p *corev1.Pod, name string, from corev1.VolumeSource, at string, readOnly bool) {
	p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: from})
	Runner(p).VolumeMounts = append(Runner(p).VolumeMounts,
		corev1.VolumeMount{Name: name, MountPath: at, ReadOnly: readOnly})
}

// fileVolumes returns the VM's ConfigMaps and Secrets, by the name of their disk. Those of its environment are
// files too: as variables of the container they would be the runner's own, and show in the node's runtime.
func fileVolumes(vm *v1.VirtualMachine) (disks []corev1.Volume) {
	for _, d := range vm.FileDisks() {
		disks = append(disks, corev1.Volume{
			Name: d.Name, VolumeSource: corev1.VolumeSource{ConfigMap: d.ConfigMap.DeepCopy(), Secret: d.Secret.DeepCopy()},
		})
	}
	if vm.Spec.TLS != nil {
		secret := &corev1.SecretVolumeSource{SecretName: cmp.Or(vm.Status.TLSSecretName, TLSSecretName(vm)),
			Items: []corev1.KeyToPath{
				{Key: corev1.TLSCertKey, Path: corev1.TLSCertKey, Mode: new(int32(0o644))},
				{Key: corev1.TLSPrivateKeyKey, Path: corev1.TLSPrivateKeyKey, Mode: new(int32(0o600))},
			}}
		disks = append(disks, corev1.Volume{Name: runnerapi.TLSDisk, VolumeSource: corev1.VolumeSource{Secret: secret}})
	}
	return disks
}

// RequireFiles gives a target's runner the rule that the kubelet applies to the pod that a VM boots in: if a
// required ConfigMap or Secret is deleted or loses its keys, the files stay as they are, and no guest boots without
// its variables.
func RequireFiles(vm *v1.VirtualMachine, m *runnerapi.Machine) {
	for _, v := range fileVolumes(vm) {
		var optional *bool
		var items []corev1.KeyToPath
		if v.Secret != nil {
			optional, items = v.Secret.Optional, v.Secret.Items
		} else {
			optional, items = v.ConfigMap.Optional, v.ConfigMap.Items
		}
		if optional != nil && *optional {
			continue
		}
		if i := slices.IndexFunc(m.Disks, func(d runnerapi.Disk) bool { return d.Name == v.Name }); i >= 0 {
			m.Disks[i].MinFiles = max(len(items), 1)
		}
		for i, e := range m.EnvSources {
			m.EnvSources[i].Required = e.Required || e.Disk == v.Name
		}
	}
}

// addFiles mounts the ConfigMaps and Secrets. The kubelet reads them, so the controller need not. They can be
// optional for a target, since the guest already has the files.
func addFiles(p *corev1.Pod, vm *v1.VirtualMachine, optional bool) {
	for _, v := range fileVolumes(vm) {
		if optional && v.Secret != nil {
			v.Secret.Optional = new(true)
		} else if optional {
			v.ConfigMap.Optional = new(true)
		}
		name := volumeName(v.Name)
		if v.Name == runnerapi.TLSDisk {
			name = certificateVolume
		}
		mount(p, name, v.VolumeSource, source(v.Name), true)
	}
	if name := vm.Status.SSHSecretName; name != "" {
		mount(p, sshVolume, privateSecret(name), runnerpod.SSHDir, true)
		Runner(p).Command = append(Runner(p).Command, "-ssh-dir", runnerpod.SSHDir)
	}
}

func addClaims(p *corev1.Pod, claims Claims) {
	for _, c := range claims {
		name := volumeName(c.Disk)
		from := corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: c.Name, ReadOnly: c.ReadOnly},
		}
		if c.Block() {
			p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: from})
			Runner(p).VolumeDevices = append(Runner(p).VolumeDevices,
				corev1.VolumeDevice{Name: name, DevicePath: source(c.Disk)})
		} else {
			mount(p, name, from, source(c.Disk), c.ReadOnly)
		}
		p.Labels[c.Label()], p.Finalizers = "", []string{ClaimsFinalizer}
	}
}

// MountFailure returns the kubelet's latest error about a volume that a pod still waits for. A missing ConfigMap or
// Secret shows only in events.
func MountFailure(vm *v1.VirtualMachine, p *corev1.Pod, events []corev1.Event) *runnerapi.Problem {
	var last *corev1.Event
	for i, e := range events {
		if e.InvolvedObject.UID == p.UID && (last == nil || last.LastTimestamp.Before(&e.LastTimestamp) ||
			last.LastTimestamp.Equal(&e.LastTimestamp) && last.Name < e.Name) {
			last = &events[i]
		}
	}
	// A pod gets its address only after its volumes are mounted.
	if last == nil || p.Status.PodIP != "" {
		return nil
	}
	message := "pod " + p.Name + ": " + last.Message
	// The kubelet names a missing key, but not whose it is. A cached pod lacks these volumes.
	for _, d := range vm.FileDisks() {
		if strings.HasPrefix(d.Name, v1.EnvDiskPrefix) && strings.Contains(last.Message, volumeName(d.Name)) {
			object, _ := d.FileSource()
			message = "the environment needs " + object + ": " + message
		}
	}
	return &runnerapi.Problem{Reason: last.Reason, Message: message}
}
