package migration

import (
	"cmp"
	"strings"
	"testing"
	"time"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestMigrationToGrow(t *testing.T) {
	failedAgo := func(ago ...time.Duration) func(*Growth) {
		return func(g *Growth) {
			for _, d := range ago {
				_, next := g.History.Attempts(g.VM, v1.CauseNoRoomToGrow)
				g.History = append(g.History, ended(next.Name, Cause(next), v1.MigrationFailed, v1.ReasonTargetLate, d))
			}
		}
	}
	for name, c := range map[string]struct {
		edit           func(*Growth)
		create, remedy string
		retryIn        time.Duration
	}{
		"a full node":       {edit: func(*Growth) {}, create: "db-0aaaa-grow", remedy: "db-0aaaa-grow"},
		"a spike":           {edit: func(g *Growth) { g.Need.Urgent = false }, remedy: "if the load lasts"},
		"no opt-in":         {edit: func(g *Growth) { g.VM.Spec.Autoscaling.MigrateToGrow = nil }, remedy: "migrateToGrow"},
		"an unshared claim": {edit: func(g *Growth) { g.Unmovable = &runnerapi.Problem{Message: "data"} }, remedy: "data"},
		"one that an earlier release named": {
			edit:   func(g *Growth) { g.History = History{New(g.VM, "db-0aaaa-grow", v1.CauseNoRoomToGrow)} },
			remedy: "db-0aaaa-grow ",
		},
		"two failures":     {edit: failedAgo(time.Minute, 0), remedy: "grow-2 failed", retryIn: 20 * time.Second},
		"back-off is over": {edit: failedAgo(time.Minute, 20*time.Second), create: "db-0aaaa-grow-3"},
	} {
		g := Growth{
			VM: &v1.VirtualMachine{
				Spec:   v1.VirtualMachineSpec{Autoscaling: &v1.Autoscaling{MigrateToGrow: new(true)}},
				Status: v1.VirtualMachineStatus{PodName: "db-0aaaa"},
			},
			Now: epoch, Need: &runnerapi.Scaling{Urgent: true}, PodTooSmall: true, NodeFull: true, CanMigrate: true,
		}
		c.edit(&g)
		step := g.Decide()
		created := cmp.Or(step.Create, &v1.VirtualMachineMigration{}).Name
		if created != c.create || !strings.Contains(step.Remedy, c.remedy) ||
			cmp.Or(step.RetryAt, epoch).Sub(epoch) != c.retryIn {
			t.Errorf("%s: created %q, with remedy %q and a retry at %s", name, created, step.Remedy, step.RetryAt)
		}
	}
}
