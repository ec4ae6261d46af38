package fleet

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// run is the kubelet: it starts a pod's runner, and grants every resize at once.
func (w *simulation) run(ctx context.Context, pod *corev1.Pod, at vmIndex) error {
	if !w.runners.has(at.address()) {
		secret := secrets(pod)[0]
		if err := w.client.Get(ctx, client.ObjectKeyFromObject(secret), secret); err != nil {
			return err
		}
		// The first port is the one for control.
		port := uint16(pod.Spec.Containers[0].Ports[0].ContainerPort)
		if err := w.runners.start(netip.AddrPortFrom(at.address(), port), secret.Data); err != nil {
			return err
		}
	}
	status := runningStatus(pod, at.address())
	if equality.Semantic.DeepEqual(status, pod.Status) {
		return nil
	}
	pod.Status = status
	return w.client.Status().Update(ctx, pod)
}

// secrets names those that a pod mounts. The first has its runner's certificate.
func secrets(pod *corev1.Pod) (all []*corev1.Secret) {
	for _, v := range pod.Spec.Volumes {
		if v.Secret != nil {
			all = append(all, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: v.Secret.SecretName}})
		}
	}
	return all
}

// runningStatus is as full as a kubelet's, because its size counts in the controller's cache.
func runningStatus(pod *corev1.Pod, ip netip.Addr) corev1.PodStatus {
	since := pod.CreationTimestamp
	s := corev1.PodStatus{
		Phase: corev1.PodRunning, QOSClass: pod.Status.QOSClass, StartTime: &since, ObservedGeneration: pod.Generation,
		PodIP: ip.String(), PodIPs: []corev1.PodIP{{IP: ip.String()}}, HostIP: "127.0.0.1",
		HostIPs: []corev1.HostIP{{IP: "127.0.0.1"}},
	}
	for _, kind := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized,
		corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		s.Conditions = append(s.Conditions, corev1.PodCondition{
			Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: since, ObservedGeneration: pod.Generation,
		})
	}
	// A kubelet keeps the conditions of readiness gates, which are not its own.
	for _, c := range pod.Status.Conditions {
		if slices.Contains(pod.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: c.Type}) {
			s.Conditions = append(s.Conditions, c)
		}
	}
	for _, c := range pod.Spec.Containers {
		id := sha256.Sum256([]byte(pod.Name + c.Name))
		status := corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, ImageID: fmt.Sprintf("%s@sha256:%x", c.Image, id),
			ContainerID: fmt.Sprintf("containerd://%x", id),
			Ready:       true, Started: new(true),
			State:     corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: since}},
			Resources: &c.Resources, AllocatedResources: c.Resources.Requests,
			User: &corev1.ContainerUser{Linux: &corev1.LinuxContainerUser{SupplementalGroups: []int64{0}}},
		}
		for _, m := range c.VolumeMounts {
			status.VolumeMounts = append(status.VolumeMounts, corev1.VolumeMountStatus{Name: m.Name, MountPath: m.MountPath})
		}
		s.ContainerStatuses = append(s.ContainerStatuses, status)
	}
	return s
}
