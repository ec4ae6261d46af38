package reconcile

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/moves"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func (p *pass) growth(plan reservation) growth {
	return growth{vm: p.vm, plan: plan, migrations: p.migrations, now: p.now.Time, unmovable: p.unmovable()}
}

// moveToGrow makes and prunes the migrations of a VM that outgrows its node, and notes the
// remedy in the plan.
func (p *pass) moveToGrow(ctx context.Context, plan *reservation) error {
	step := p.growth(*plan).decide()
	plan.remedy = step.remedy
	if !step.again.IsZero() {
		p.lookAgainAt(step.again)
	}
	for _, m := range step.prune {
		if err := p.Client.Delete(ctx, m, client.Preconditions{UID: &m.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if step.create == "" {
		return nil
	}
	if err := p.confirm(ctx); err != nil {
		return err
	}
	// A quota, or a webhook that is down, is no reason to neglect the VM's status.
	if err := p.Client.Create(ctx,
		moves.New(p.vm, step.create, v1.CauseNoRoomToGrow)); client.IgnoreAlreadyExists(err) != nil {
		plan.remedy = "the migration that would move the VM cannot be made: " + err.Error()
		p.lookAgainAt(p.now.Add(retryRefused))
	}
	return nil
}
