package v1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/proto/units"
)

// Guest is a VM's size, image and workload.
type Guest struct {
	// CPUs is the number of cores. Fractions are allowed.
	// +optional
	CPUs CPUs `json:"cpus,omitzero"`
	// MemorySlotSize is the step in which memory changes, a multiple of 8Mi. Default: 1Gi.
	// Fixed after creation.
	// +optional
	MemorySlotSize resource.Quantity `json:"memorySlotSize,omitzero"`
	// MemorySlots is the amount of memory, in slots.
	// +optional
	MemorySlots MemorySlots `json:"memorySlots,omitzero"`
	// RootDisk is the guest's root file system. Fixed after creation.
	RootDisk RootDisk `json:"rootDisk"`
	// Command replaces the image's ENTRYPOINT and CMD. Fixed after creation.
	Command []string `json:"command,omitempty"`
	// Args replaces the image's CMD. Fixed after creation.
	Args []string `json:"args,omitempty"`
	// User replaces the image's USER: USER or USER:GROUP, each a number or a name in the image. Fixed after creation.
	User string `json:"user,omitempty"`
	// WorkingDir replaces the image's WORKDIR. Fixed after creation.
	WorkingDir string `json:"workingDir,omitempty"`
	// StopSignal replaces the image's STOPSIGNAL: a name such as SIGINT, or a number. Fixed after creation.
	StopSignal string `json:"stopSignal,omitempty"`
	// Env adds to the image's environment. Fixed after creation.
	Env []EnvVar `json:"env,omitempty"`
	// EnvFrom makes each key of a ConfigMap or Secret a variable, at each boot. A later entry overrides an
	// earlier one, and Env overrides all. Fixed after creation.
	EnvFrom []corev1.EnvFromSource `json:"envFrom,omitempty"`
	// Ports are reachable from outside the guest. Fixed after creation.
	Ports []Port `json:"ports,omitempty"`
	// ReadinessProbe says when the workload is ready for clients, by tcpSocket, httpGet or exec
	// in the guest. It drives the condition Available and the pod's readiness. It applies
	// with the next pod.
	ReadinessProbe *corev1.Probe `json:"readinessProbe,omitempty"`
	// ImageHealthCheck makes the image's HEALTHCHECK the readiness probe, if there is no ReadinessProbe. It
	// applies at the next boot. Default: true on one host, and false in a cluster, as for a pod.
	ImageHealthCheck *bool `json:"imageHealthCheck,omitempty"`
	// Settings tune the guest's kernel. Fixed after creation.
	Settings *GuestSettings `json:"settings,omitempty"`
	// KernelImage is an image that holds a kernel at /vmlinuz.
	KernelImage *string `json:"kernelImage,omitempty"`
	// AppendKernelCmdline holds more arguments for the kernel. It applies at the next boot.
	AppendKernelCmdline *string `json:"appendKernelCmdline,omitempty"`
	// MemhpAutoMovableRatio is how much hot-plugged memory, as a percentage of the
	// kernel's own, is kept removable. Default: 801. It applies at the next boot.
	MemhpAutoMovableRatio *string `json:"memhpAutoMovableRatio,omitempty"`
}

// Memory returns the size of that number of slots.
func (g *Guest) Memory(slots int32) units.Bytes {
	return units.Bytes(g.MemorySlotSize.Value()) * units.Bytes(slots)
}

// CPUs is a number of cores and its bounds. An omitted value defaults to the nearest of the others.
type CPUs struct {
	// Min is the lower bound of Use. Fixed after creation.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	Min CPU `json:"min,omitempty"`
	// Use is the desired amount.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	Use CPU `json:"use,omitempty"`
	// Max is the upper bound of Use. Fixed after creation.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	Max CPU `json:"max,omitempty"`
}

// MemorySlots is a number of slots and its bounds. An omitted value defaults to the nearest of the others.
type MemorySlots struct {
	// Min is the lower bound of Use. Fixed after creation.
	Min int32 `json:"min,omitempty"`
	// Use is the desired amount.
	Use int32 `json:"use,omitempty"`
	// Max is the upper bound of Use. Fixed after creation.
	Max int32 `json:"max,omitempty"`
}

// RootDisk is the guest's root file system.
type RootDisk struct {
	// Image is a VM image made by vm-builder.
	Image string `json:"image"`
	// Size grows the disk beyond the image's size. It never shrinks it.
	// +optional
	Size resource.Quantity `json:"size,omitzero"`
	// ImagePullPolicy is Always, IfNotPresent or Never. Default: IfNotPresent.
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	// Execute has no effect.
	Execute []string `json:"execute,omitempty"`
}

// Port is a port of the guest that is reachable from outside.
type Port struct {
	// Name lets a Service refer to the port.
	Name string `json:"name,omitempty"`
	// Port is the number, from 1 to 65535.
	Port int32 `json:"port"`
	// Protocol is TCP or UDP. Default: TCP.
	Protocol corev1.Protocol `json:"protocol,omitempty"`
}

// GuestSettings tune the guest's kernel.
type GuestSettings struct {
	// Sysctl holds lines as in sysctl.conf.
	Sysctl []string `json:"sysctl,omitempty"`
	// Swap is the size of a swap disk.
	Swap *resource.Quantity `json:"swap,omitempty"`
}
