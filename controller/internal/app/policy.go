package app

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"
)

func registerPolicies(context.Context, ctrl.Manager) error { return nil }
