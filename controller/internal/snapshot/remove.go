package snapshot

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/bellows-vm/bellows/internal/snapstore"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	// finalizer keeps a snapshot while a VM needs it, and until its data is removed.
	finalizer = "vm.neon.tech/snapshot-data"
	// cancelTimeout is how long a deletion waits for a runner that might still complete the snapshot.
	cancelTimeout = time.Minute
	// removeTimeout bounds one attempt at a removal.
	removeTimeout = 10 * time.Minute
)

var errCancelling = errors.New("the VM's runner is still cancelling the snapshot")

// remove releases a snapshot that is being deleted, or says in its status why not.
func (r *Reconciler) remove(ctx context.Context, s *v1.VirtualMachineSnapshot) error {
	if !controllerutil.ContainsFinalizer(s, finalizer) {
		return nil
	}
	// A namespace takes its snapshots along, and never their data. A cache could miss that it is being deleted.
	var namespace corev1.Namespace
	if err := r.Live.Get(ctx, client.ObjectKey{Name: s.Namespace}, &namespace); err != nil {
		return err
	}
	if namespace.DeletionTimestamp == nil {
		obstacle, err := r.removeUnlessNeeded(ctx, s)
		switch {
		case errors.Is(err, errCancelling):
			return nil
		case err != nil:
			return err
		case obstacle != "":
			next := s.Status.DeepCopy()
			next.Reason, next.Message = v1.ReasonDeletionBlocked, obstacle
			return r.saveStatus(ctx, s, next)
		}
	}
	return r.changeFinalizer(ctx, s, controllerutil.RemoveFinalizer)
}

// removeUnlessNeeded returns what the deletion waits for, or "".
func (r *Reconciler) removeUnlessNeeded(ctx context.Context, s *v1.VirtualMachineSnapshot) (string, error) {
	vms, err := Restorers(ctx, r.Client, s)
	switch {
	case err != nil:
		return "", err
	case len(vms) > 0 && s.Status.Phase == v1.SnapshotReady:
		return "VM " + vms[0].Name + " is being restored from it", nil
	case s.Spec.DeletionPolicy == v1.RetainData || !mayHaveData(s):
		return "", nil
	}
	in, err := r.load(ctx, s)
	if err != nil {
		return "", err
	}
	if mayBeWritten(in) {
		// No status is written: this takes a moment, and clients take DeletionBlocked for a failure.
		return "", errCancelling
	}
	const hint = "; to leave the data in the repository, set spec.deletionPolicy to Retain"
	repository, badSecret, err := r.Repositories.Of(ctx, s)
	if err != nil {
		return "", err
	} else if badSecret != nil {
		return badSecret.Message + hint, nil
	}
	if err := r.removeData(ctx, repository, s); err != nil {
		r.retryLater(s)
		return fmt.Sprintf("cannot remove its data: %v%s", err, hint), nil
	}
	return "", nil
}

func mayHaveData(s *v1.VirtualMachineSnapshot) bool {
	return s.Status.Attempt != nil || s.Spec.BackupName != "" && s.Status.Phase.Ended()
}

// mayBeWritten reports whether a runner could commit the snapshot after its removal.
func mayBeWritten(in *input) bool {
	s := in.snapshot
	return !s.Status.Phase.Ended() && in.attemptIsOpen() && (in.runner.Phase == "" || reportOn(s, in.runner).ID != "") &&
		in.now.Sub(s.DeletionTimestamp.Time) < cancelTimeout
}

// removeData never removes another backup that has the snapshot's name. A damaged one cannot be identified, and is
// removed only if this object was known to have it, or adopts it by name.
func (r *Reconciler) removeData(ctx context.Context, at runnerapi.Repository, s *v1.VirtualMachineSnapshot) error {
	switch b := r.lookUp(ctx, at, s); {
	case b.belongsTo(s), snapstore.IsCorrupt(b.err) && (s.Status.ID != "" || s.Spec.BackupName != ""):
	case b.err == nil, errors.Is(b.err, snapstore.ErrNotFound), snapstore.IsCorrupt(b.err):
		return nil
	default:
		return b.err
	}
	ctx, cancel := context.WithTimeout(ctx, removeTimeout)
	defer cancel()
	store, err := r.Open(at)
	if err == nil {
		err = store.Remove(ctx, backupName(s))
	}
	if errors.Is(err, snapstore.ErrNotFound) {
		return nil
	}
	return err
}
