package kube

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const claimResource = "persistentvolumeclaims"

// Branch implements backend.Snapshots.
func (c *Cluster) Branch(ctx context.Context, r backend.BranchRequest, p backend.Progress) (*v1.VirtualMachine, error) {
	if err := c.checkNameIsFree(ctx, r.Name); err != nil {
		return nil, err
	}
	s, err := c.resolve(ctx, r.From, p)
	if err != nil {
		return nil, err
	}
	if s == nil {
		s, err = c.take(ctx, metav1.ObjectMeta{GenerateName: r.From.Name + "-branch-"},
			v1.VirtualMachineSnapshotSpec{VMName: r.From.Name, DisksOnly: r.DisksOnly, Repository: r.Repository}, p)
		if err != nil {
			return nil, err
		}
		defer c.discard(ctx, s, v1.DeleteData)
	}
	source, err := c.sourceOf(ctx, s)
	if err != nil {
		return nil, err
	}
	created, err := c.createFrom(ctx, source.Branch(r.Name, s.Status.Volumes), s, r.DisksOnly)
	if err != nil {
		return nil, err
	}
	vm, err := c.awaitRestore(ctx, created, p)
	if err != nil {
		c.removeNew(ctx, created)
		return nil, err
	}
	return vm, nil
}

// RestoreSnapshot implements backend.Snapshots.
func (c *Cluster) RestoreSnapshot(
	ctx context.Context, r backend.RestoreRequest, p backend.Progress,
) (*v1.VirtualMachine, error) {
	s, err := c.awaitSnapshot(ctx, r.From, p)
	if err != nil {
		return nil, err
	}
	vm, err := c.vms.Get(ctx, r.VM, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return c.restoreAsNew(ctx, s, r, p)
	} else if err == nil {
		err = r.CheckOrigin(vm, s.Status.VMName)
	}
	if err != nil {
		return nil, err
	}
	requested, err := c.setRestoreFrom(ctx, r.VM,
		&v1.RestoreFrom{Snapshot: s.Name, DisksOnly: r.DisksOnly, RequestID: rand.Text()})
	if err != nil {
		return nil, err
	}
	vm, err = c.awaitRestore(ctx, requested, p)
	if err == nil {
		return vm, nil
	}
	// Otherwise a restore that waits would replace the VM's data at some later time.
	if phase := restorePhase(vm, requested); phase == "" || phase == v1.RestorePending {
		c.withdraw(ctx, requested)
	} else if phase == v1.RestoreRunning {
		fmt.Fprintln(c.Warnings, "warning: the restore has begun, and the controller goes on with it")
	}
	return nil, err
}

// RestoreBackup implements backend.Snapshots. It leaves an object for the backup, unless it fails.
func (c *Cluster) RestoreBackup(
	ctx context.Context, r backend.RestoreRequest, p backend.Progress,
) (vm *v1.VirtualMachine, err error) {
	s, adopted, err := c.findBackup(ctx, r.From, r.Repository, p)
	if err == nil {
		vm, err = c.restoreAsNew(ctx, s, r, p)
	}
	if err != nil && adopted != nil {
		c.discard(ctx, adopted, v1.RetainData)
	}
	return vm, err
}

// restoreAsNew takes the place of the snapshot's VM if it has that one's name, and is a branch otherwise.
func (c *Cluster) restoreAsNew(
	ctx context.Context, s *v1.VirtualMachineSnapshot, r backend.RestoreRequest, p backend.Progress,
) (*v1.VirtualMachine, error) {
	source, err := c.sourceOf(ctx, s)
	if err != nil {
		return nil, err
	}
	vm := source.Restored(s.Status.Volumes)
	if name := cmp.Or(r.VM, source.Name); name != source.Name {
		vm = source.Branch(name, s.Status.Volumes)
	}
	if b := vm.Spec.Backup; b != nil && len(v1.RepositorySecret(field.NewPath("repository"), b.Repository)) > 0 {
		// It is the default, or a URL that the VM had on one host.
		b.Repository = s.Spec.Repository
	}
	if err := c.checkNameIsFree(ctx, vm.Name); err != nil {
		return nil, err
	}
	created, err := c.createFrom(ctx, vm, s, r.DisksOnly)
	if err != nil {
		return nil, err
	}
	vm, err = c.awaitRestore(ctx, created, p)
	if err == nil {
		return vm, nil
	}
	// Once the guest has run, its volumes may have new data.
	if restorePhase(vm, created) != v1.RestoreCompleted {
		c.removeNew(ctx, created)
	}
	return nil, err
}

func (c *Cluster) checkNameIsFree(ctx context.Context, name string) error {
	_, err := c.vms.Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		return fmt.Errorf("VM %q exists already: choose another name, or roll it back with snapshot restore", name)
	}
	return ignoreNotFound(err)
}

// sourceOf returns the VM that a snapshot was taken of.
func (c *Cluster) sourceOf(ctx context.Context, s *v1.VirtualMachineSnapshot) (*v1.VirtualMachine, error) {
	data, err := c.readSecret(ctx, s.Status.SourceSecretName)
	vm := &v1.VirtualMachine{}
	if err == nil {
		err = json.Unmarshal(data[v1.SourceKey], vm)
	}
	if err != nil {
		return nil, fmt.Errorf("read the VM of snapshot %q: %w", s.Name, err)
	}
	return vm, nil
}

// createFrom creates a VM only if none of its claims exist, so that removeNew deletes no others.
func (c *Cluster) createFrom(
	ctx context.Context, vm *v1.VirtualMachine, s *v1.VirtualMachineSnapshot, disksOnly bool,
) (*v1.VirtualMachine, error) {
	var claims corev1.PersistentVolumeClaimList
	if err := c.core.Get().Namespace(c.namespace).Resource(claimResource).Do(ctx).Into(&claims); err != nil {
		return nil, err
	}
	for _, first := range newClaims(vm) {
		for _, o := range claims.Items {
			if o.Name == first || o.Labels[v1.VolumeLabel] == first {
				return nil, fmt.Errorf("claim %s exists already, and a new VM never replaces data: delete it, or choose "+
					"another name for the VM", o.Name)
			}
		}
	}
	vm.Namespace, vm.Spec.RestoreFrom = c.namespace, &v1.RestoreFrom{Snapshot: s.Name, DisksOnly: disksOnly}
	ctx, cancel := detach(ctx)
	defer cancel()
	return c.normalize(c.vms.Create(ctx, vm, metav1.CreateOptions{}))
}

func newClaims(vm *v1.VirtualMachine) (names []string) {
	for _, d := range vm.Spec.Disks {
		if d.Writable() {
			names = append(names, d.ClaimName(vm.Name))
		}
	}
	return names
}

// removeNew deletes a VM that createFrom has returned, and its claims, even after Ctrl-C.
func (c *Cluster) removeNew(ctx context.Context, vm *v1.VirtualMachine) {
	ctx, cancel := detach(ctx)
	defer cancel()
	err := c.vms.Delete(ctx, vm.Name, *metav1.NewPreconditionDeleteOptions(string(vm.UID)))
	for _, name := range newClaims(vm) {
		if err == nil {
			err = ignoreNotFound(c.core.Delete().Namespace(c.namespace).Resource(claimResource).Name(name).Do(ctx).Error())
		}
	}
	if err != nil {
		fmt.Fprintf(c.Warnings, "warning: VM %s or its claims %v may be left behind: %v\n", vm.Name, newClaims(vm), err)
	}
}

func (c *Cluster) setRestoreFrom(ctx context.Context, vm string, from *v1.RestoreFrom) (*v1.VirtualMachine, error) {
	patch, err := json.Marshal([]patchStep{{"add", restoreFromPath, from}})
	if err != nil {
		return nil, err
	}
	ctx, cancel := detach(ctx)
	defer cancel()
	return c.normalize(c.vms.Patch(ctx, vm, types.JSONPatchType, patch, metav1.PatchOptions{}))
}

const restoreFromPath = "/spec/restoreFrom"

// patchStep is one operation of a JSON patch.
type patchStep struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// withdraw removes a VM's restoreFrom, unless that has changed. One that is done would keep the VM from booting if its
// object were created again, as by a cluster's backup tool.
func (c *Cluster) withdraw(ctx context.Context, vm *v1.VirtualMachine) {
	ctx, cancel := detach(ctx)
	defer cancel()
	patch, err := json.Marshal([]patchStep{
		{"test", restoreFromPath, vm.Spec.RestoreFrom}, {"remove", restoreFromPath, nil},
	})
	if err == nil {
		_, err = c.vms.Patch(ctx, vm.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
	}
	if ignoreNotFound(err) != nil && !apierrors.IsInvalid(err) {
		fmt.Fprintf(c.Warnings, "warning: remove spec.restoreFrom of VM %s, which this command could not: %v\n", vm.Name, err)
	}
}

// restorePhase returns how far a VM is with the restore that it was given in requested, or "".
func restorePhase(vm, requested *v1.VirtualMachine) v1.RestorePhase {
	if r := vm.Status.Restore; r != nil && r.Request == *requested.Spec.RestoreFrom {
		return r.Phase
	}
	return ""
}

// awaitRestore waits until a restored VM is available. It always returns the last state that it saw.
func (c *Cluster) awaitRestore(
	ctx context.Context, requested *v1.VirtualMachine, p backend.Progress,
) (*v1.VirtualMachine, error) {
	last := requested
	for vm, err := range c.Watch(ctx, requested.Name) {
		if err == nil {
			err = backend.CheckSame(requested.UID, vm)
		}
		if err != nil {
			return last, err
		}
		last = vm
		if done, err := restoreOutcome(vm, requested, p); done {
			if restorePhase(vm, requested) == v1.RestoreCompleted {
				c.withdraw(ctx, requested)
			}
			return last, err
		}
	}
	return last, fmt.Errorf("VM %q was deleted", requested.Name)
}

func restoreOutcome(vm, requested *v1.VirtualMachine, p backend.Progress) (done bool, _ error) {
	s, phase := &vm.Status, restorePhase(vm, requested)
	available := cmp.Or(meta.FindStatusCondition(s.Conditions, v1.ConditionAvailable), &metav1.Condition{})
	switch failed := meta.FindStatusCondition(s.Conditions, v1.ConditionRestoreFailed); {
	case vm.Spec.RestoreFrom == nil || *vm.Spec.RestoreFrom != *requested.Spec.RestoreFrom:
		return true, fmt.Errorf("someone has changed spec.restoreFrom of VM %q", vm.Name)
	case phase == "":
		p("waiting for the controller", v1.Transfer{})
	case failed != nil:
		return true, errors.New(failed.Message)
	case phase == v1.RestorePending:
		p(cmp.Or(s.Restore.Message, "waiting for the controller"), v1.Transfer{})
	case phase == v1.RestoreRunning:
		p(available.Message, s.Restore.Progress)
	case available.Status == metav1.ConditionTrue, s.Phase == v1.Succeeded:
		return true, nil
	case s.Phase == v1.Failed, available.Reason == v1.ReasonRestarting, available.Reason == v1.ReasonWorkloadRestarting:
		return true, fmt.Errorf("VM %q was restored, and then failed: %s", vm.Name, available.Message)
	default:
		p(available.Message, v1.Transfer{})
	}
	return false, nil
}
