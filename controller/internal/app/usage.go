package app

import (
	"context"
	"flag"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/bellows-vm/bellows/controller/internal/runners"
)

// UsageOptions are the flags for metering and recommendations.
type UsageOptions struct{}

// Flags defines them.
func (*UsageOptions) Flags(*flag.FlagSet) {}

func registerUsage(context.Context, ctrl.Manager, *runners.Set, Options) error { return nil }
