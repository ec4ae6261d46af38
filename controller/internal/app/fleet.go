package app

import (
	"context"
	"errors"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/bellows-vm/bellows/controller/internal/eviction"
	"github.com/bellows-vm/bellows/controller/internal/fleet"
	"github.com/bellows-vm/bellows/controller/internal/queue"
	"github.com/bellows-vm/bellows/controller/internal/runners"
)

func registerFleet(ctx context.Context, m ctrl.Manager, live client.Reader, links *runners.Set, o Options) error {
	m.GetWebhookServer().Register(eviction.Path,
		&webhook.Admission{Handler: eviction.Webhook{Client: m.GetClient(), Live: live}})
	f := &fleet.Fleet{
		Options: o.Fleet, RunnerImage: o.RunnerImage, Acceleration: o.KVM.Acceleration,
		Client: m.GetClient(), Events: m.GetEventRecorder("bellows"), Observed: links.Observed,
	}
	q := &queue.Reconciler{
		Client: m.GetClient(), Limits: o.Fleet.Limits, Keep: o.Fleet.KeepMigrations, CanMakeRoom: f.CanMakeRoom,
	}
	return errors.Join(f.Register(ctx, m), q.Register(m))
}
