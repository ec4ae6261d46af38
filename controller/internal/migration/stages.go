// Package migration is the cluster's migration policy: the stages of a migration, the queue that limits how many
// run, when a VM is migrated in order to grow, and the names, back-off and pruning of automatic migrations, which
// are those that the controller creates.
package migration

import v1 "github.com/bellows-vm/bellows/proto/api/v1"

// StageQueued is the stage of a migration that its VM's status does not name yet.
const StageQueued v1.MigrationStage = ""

// stages is the life of a migration. The stage is stored in the VM's status.migration, and a reconcile acts only on
// the stored stage. So a controller that crashes repeats no step and loses none.
//
// Any stage can end in failure, which removes status.migration; the next reconcile deletes the target.
// Before StageSending, an unsuitable target is replaced by going back to StagePlanned. StageSending ends
// when driver.DecideMigration says so: one write makes the target the VM's pod, and the next reconcile
// reports success and deletes the source.
var stages = map[v1.MigrationStage]Stage{
	StageQueued: {
		next: v1.StagePlanned,
		when: func(p Progress) bool { return p.Queue.Turn.Begun() && p.CanMigrate },
	},
	v1.StagePlanned: {
		CreatesTarget: true,
		next:          v1.StageReserving,
		when:          func(p Progress) bool { return p.TargetCreated },
	},
	v1.StageReserving: {
		next: v1.StageSending,
		when: func(p Progress) bool {
			return p.Queue.Turn == v1.TurnSend && p.Queue.Node == p.TargetNode && p.TargetListening
		},
	},
	v1.StageSending: {SendRequested: true},
}

// Stage is one row of the table of stages.
type Stage struct {
	// CreatesTarget means that the target's pod is created if it is missing. In a later stage, a missing pod is a
	// failed target.
	CreatesTarget bool
	// SendRequested means that the source is asked to send, and may commit at any moment. From here on the target is never
	// replaced, and the migration can fail only once the source has confirmed that it still has the VM.
	SendRequested bool

	next v1.MigrationStage
	when func(Progress) bool
}

// Progress is what a migration needs in order to advance.
type Progress struct {
	// Queue is what the Queue allows.
	Queue v1.QueuePlace
	// CanMigrate means that the VM is not starting, stopping or being resized.
	CanMigrate                     bool
	TargetCreated, TargetListening bool
	TargetNode                     string
}

// StageOf returns the stage of a VM's status.migration, which may be nil.
func StageOf(active *v1.ActiveMigration) Stage {
	if active == nil {
		return stages[StageQueued]
	}
	return stages[active.Stage]
}

// Advance returns the stage to store: the next one if its conditions are met, and otherwise the same.
func Advance(from v1.MigrationStage, p Progress) v1.MigrationStage {
	if s := stages[from]; s.when != nil && s.when(p) {
		return s.next
	}
	return from
}
