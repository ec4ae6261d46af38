// Package eviction is the webhook that turns the eviction of a runner's pod into a migration.
//
// It keeps no state. A drain asks again every few seconds until the pod is gone, and each
// answer says how far the migration has come, or makes the next attempt.
package eviction

import (
	"fmt"

	"github.com/bellows-vm/bellows/controller/internal/moves"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// verdict is the answer to an eviction.
type verdict struct {
	// refusal is empty if the pod may be deleted.
	refusal string
	// create, unless nil, is to be made.
	create *v1.VirtualMachineMigration
}

func decide(vm *v1.VirtualMachine, pod string, h moves.History) verdict {
	refuse := func(format string, args ...any) verdict {
		return verdict{refusal: "VM " + vm.Name + " " + fmt.Sprintf(format, args...)}
	}
	latest, next := h.Attempts(vm, v1.CauseEviction)
	restarts, active := vm.Spec.EvictionStrategy == v1.EvictionRestart, vm.Status.Migration
	switch open, unmovable := h.Open(), moves.Unmovable(vm); {
	case vm.DeletionTimestamp != nil || !vm.Status.Phase.Live():
		return verdict{}
	case active != nil && pod == active.TargetPodName:
		// It may have the guest by now.
		return refuse("is arriving in this pod, in migration %s", active.Name)
	case pod != vm.Status.PodName:
		return verdict{}
	case latest != nil && moves.Open(latest):
		return refuse("is being moved by migration %s: %s", latest.Name, moves.State(latest).Message)
	case active != nil && active.Stage == v1.StageSending:
		return refuse("is being moved by migration %s", active.Name)
	case latest != nil && latest.Status.Phase == v1.MigrationSucceeded:
		return refuse("has moved, and this pod is about to be deleted")
	case restarts && (unmovable != "" || latest != nil && moves.Failed(latest)) && len(open) == 0:
		return verdict{}
	case unmovable != "":
		return refuse("cannot be migrated, as %s; to have it shut down and boot elsewhere, set spec.evictionStrategy to Restart", unmovable)
	default:
		v := refuse("will be moved by migration %s", next.Name)
		v.create = next
		return v
	}
}
