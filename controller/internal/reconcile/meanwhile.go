package reconcile

import (
	"context"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// desiredMeanwhile puts off any change of size in the spec until the migration is over.
func (m *move) desiredMeanwhile() runnerapi.Desired {
	d := m.desired()
	d.Size, d.Revision = m.size, m.stored.ObservedGeneration
	return d
}

// tendSource keeps the source's pod, and the VM's status, in step with the VM.
func (m *move) tendSource(ctx context.Context) error {
	if err := m.reserve(ctx, m.source, &m.home); err != nil {
		return err
	}
	if m.home.scaling == nil {
		m.report(m.source, m.home)
		return nil
	}
	m.home.remedy = moving(m.active.Name)
	if m.target.pod != nil && pod.Obstacle(m.target.pod) != nil {
		m.home.remedy += ", but " + pod.Obstacle(m.target.pod).Message
	}
	m.report(m.source, m.home)
	return m.syncPod(ctx, m.source.pod, m.usage(m.source))
}
