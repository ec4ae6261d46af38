package reconcile

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// syncBoth keeps a migration's two pods alike, since the guest may be in either.
func (m *move) syncBoth(ctx context.Context, target *corev1.Pod) (err error) {
	source := m.source.pod
	if target != nil && !pod.MayLabel(target, source) {
		target = nil
	}
	for _, o := range []*corev1.Pod{source, target} {
		if o != nil {
			err = errors.Join(err, m.syncPod(ctx, o, pod.Usage(o)))
		}
	}
	if err != nil || source == nil || target == nil {
		return err
	}
	return m.patchPod(ctx, target, func(o *corev1.Pod) { pod.InheritLabels(o, source) })
}

// unlabelled returns why the target may be outside a NetworkPolicy that selects the source, if it may.
func (m *move) unlabelled() *runnerapi.Problem {
	if m.source.pod == nil || m.target.pod == nil || !pod.MayLabel(m.target.pod, m.source.pod) {
		return nil
	}
	missing := pod.MissingLabels(m.target.pod, m.source.pod)
	if len(missing) == 0 {
		return nil
	}
	return &runnerapi.Problem{Reason: "LabelsRefused", Message: fmt.Sprintf(
		"an admission policy keeps pod %s from having the labels %s as pod %s has them, "+
			"and a NetworkPolicy may select on them",
		m.target.pod.Name, strings.Join(missing, ", "), m.source.pod.Name)}
}

// openGate lets the pod that has the guest into its Services.
func (p *pass) openGate(ctx context.Context, o *corev1.Pod) error {
	opened := o.DeepCopy()
	changed := pod.OpenGate(opened, p.now)
	if !changed {
		return nil
	}
	err := p.Client.Status().Patch(ctx, opened, client.StrategicMergeFrom(o))
	switch {
	case err == nil:
		*o = *opened
		p.written.note(p.key, o)
	case refused(err):
		p.emit(p.vm, event{corev1.EventTypeWarning, "ReadinessRefused", err.Error()})
		p.lookAgainAt(p.now.Add(retryRefused))
		return nil
	}
	return client.IgnoreNotFound(err)
}
