package app

import (
	"flag"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/bellows-vm/bellows/controller/internal/kvmprobe"
	"github.com/bellows-vm/bellows/controller/internal/pod"
)

// KVMOptions are the flags for where VMs may run, and for the pods that probe the nodes.
type KVMOptions struct {
	pod.Acceleration
	PullPolicy  string
	PullSecrets []corev1.LocalObjectReference
}

// Flags defines them.
func (o *KVMOptions) Flags(f *flag.FlagSet) {
	f.BoolVar(&o.AllowEmulation, "allow-emulation", false,
		"let a VM that asks for acceleration boot on a node with no KVM")
	f.Func("cpu-model", "the versioned QEMU CPU `model` that VMs boot with under KVM, in place of their node's best",
		o.SetCPUModel)
	f.StringVar(&o.PullPolicy, "probe-pull-policy", string(corev1.PullIfNotPresent),
		"the image pull policy of the pods that probe nodes for KVM")
	f.Func("probe-pull-secret", "an image pull `secret` for those pods; may be repeated", func(name string) error {
		o.PullSecrets = append(o.PullSecrets, corev1.LocalObjectReference{Name: name})
		return nil
	})
}

func registerKVMProbe(m ctrl.Manager, o Options) error {
	image := pod.Image{
		Name: o.RunnerImage, PullPolicy: corev1.PullPolicy(o.KVM.PullPolicy), PullSecrets: o.KVM.PullSecrets,
	}
	return (&kvmprobe.Reconciler{Client: m.GetClient(), Namespace: o.Namespace, Image: image}).Register(m)
}
