package app

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// trimNode keeps what says how much a node holds, what may go there, and what its probe has shown.
// Nodes too are only patched. All annotations stay, since a patch that takes the last from a
// cached Node removes every one from the real Node.
func trimNode(o any) (any, error) {
	n, ok := o.(*corev1.Node)
	if !ok {
		return o, nil
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: n.Name, UID: n.UID, ResourceVersion: n.ResourceVersion, Labels: n.Labels, Annotations: n.Annotations,
		},
		Spec: n.Spec,
		Status: corev1.NodeStatus{
			Allocatable: n.Status.Allocatable, NodeInfo: corev1.NodeSystemInfo{BootID: n.Status.NodeInfo.BootID},
		},
	}, nil
}

// trimPod takes from a cached pod what says only how its containers run. That is safe because
// pods are patched, and never updated: what is missing on both sides is in no patch.
func trimPod(o any) (any, error) {
	p, ok := o.(*corev1.Pod)
	if !ok {
		return o, nil
	}
	p.ManagedFields = nil
	var claims []corev1.Volume
	for _, v := range p.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			claims = append(claims, v)
		}
	}
	p.Spec.Volumes = claims
	trimContainers(p.Spec.InitContainers, p.Status.InitContainerStatuses)
	trimContainers(p.Spec.Containers, p.Status.ContainerStatuses)
	return p, nil
}

func trimContainers(containers []corev1.Container, statuses []corev1.ContainerStatus) {
	for i, c := range containers {
		containers[i] = corev1.Container{
			Name: c.Name, Image: c.Image, Ports: c.Ports, Resources: c.Resources, RestartPolicy: c.RestartPolicy,
		}
	}
	for i := range statuses {
		s := &statuses[i]
		s.VolumeMounts, s.User, s.ContainerID, s.ImageID = nil, nil, "", ""
		if at := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == s.Name }); at >= 0 {
			asked := containers[at].Resources
			share(&s.AllocatedResources, asked.Requests)
			if s.Resources != nil {
				share(&s.Resources.Requests, asked.Requests)
				share(&s.Resources.Limits, asked.Limits)
			}
		}
	}
}

// share keeps one of two equal lists, which take most of a kilobyte each. Nothing changes a
// cached object, and a copy of it has both again.
func share(list *corev1.ResourceList, other corev1.ResourceList) {
	if len(other) > 0 && maps.EqualFunc(*list, other, resource.Quantity.Equal) {
		*list = other
	}
}
