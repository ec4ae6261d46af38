package pod

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/internal/runnerpod"
)

// ProbeContainer is the one container of a ProbeSpec.
const ProbeContainer = "probe"

// Image is the runner's, and how to pull it in Bellows's own namespace.
type Image struct {
	Name        string
	PullPolicy  corev1.PullPolicy
	PullSecrets []corev1.LocalObjectReference
}

// ProbeSpec is that of a pod that starts QEMU on a node as a runner would, and ends with a
// runnerapi.Host as its termination message. It requests no CPU or memory: it bypasses the
// scheduler, so it must neither be refused by a full node nor take the room of a VM on its way there.
func ProbeSpec(node string, image Image) corev1.PodSpec {
	return corev1.PodSpec{
		NodeName:                      node,
		RestartPolicy:                 corev1.RestartPolicyNever,
		TerminationGracePeriodSeconds: new(int64(1)),
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		ImagePullSecrets:              image.PullSecrets,
		Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers: []corev1.Container{{
			Name: ProbeContainer, Image: image.Name, ImagePullPolicy: image.PullPolicy,
			Command: []string{
				runnerpod.RunnerPath, "-probe", "-in-container", "-qemu", runnerpod.QEMUPath,
				"-dir", runnerpod.Dir, "-final-file", corev1.TerminationMessagePathDefault,
			},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			Resources: corev1.ResourceRequirements{
				Limits: corev1.ResourceList{runnerpod.KVMResource: resource.MustParse("1")},
			},
			VolumeMounts:    []corev1.VolumeMount{{Name: stateVolume, MountPath: runnerpod.Dir}},
			SecurityContext: confined(0, "SETUID", "SETGID", "KILL"),
		}},
		Volumes: []corev1.Volume{{
			Name: stateVolume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
		}},
	}
}
