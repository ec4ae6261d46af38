package fleet

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelper "k8s.io/component-helpers/resource"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/bellows-vm/bellows/internal/runnerpod"
)

// watchOthers keeps the pods that are not runners, with no more of each than says how full a node is.
func watchOthers(ctx context.Context, m ctrl.Manager) (client.Reader, error) {
	notRunners, err1 := labels.Parse("!" + runnerpod.RunnerLabel)
	placed, err2 := fields.ParseSelector("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	c, err := cluster.New(m.GetConfig(), func(o *cluster.Options) {
		o.Scheme, o.HTTPClient = m.GetScheme(), m.GetHTTPClient()
		o.Cache.ByObject = map[client.Object]cache.ByObject{
			&corev1.Pod{}: {Label: notRunners, Field: placed, Transform: trim},
		}
	})
	if err != nil {
		return nil, err
	}
	return c.GetCache(), errors.Join(c.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, byNode, nodeOfPod), m.Add(c))
}

func nodeOfPod(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }

func trim(object any) (any, error) {
	p, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	all := corev1.Container{Resources: corev1.ResourceRequirements{Requests: requests(p)}}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, UID: p.UID, ResourceVersion: p.ResourceVersion},
		Spec:       corev1.PodSpec{NodeName: p.Spec.NodeName, Containers: []corev1.Container{all}},
	}, nil
}

// requests returns what the scheduler counts for a pod.
func requests(p *corev1.Pod) corev1.ResourceList {
	return resourcehelper.PodRequests(p, resourcehelper.PodResourcesOptions{UseStatusResources: true})
}
