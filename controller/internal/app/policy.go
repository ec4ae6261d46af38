package app

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/bellows-vm/bellows/controller/internal/rollout"
)

func registerPolicies(_ context.Context, m ctrl.Manager) error {
	return (&rollout.Reconciler{Client: m.GetClient(), Events: m.GetEventRecorder("bellows")}).Register(m)
}
