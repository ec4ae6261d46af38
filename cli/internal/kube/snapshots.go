package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/internal/repository"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// In a cluster every snapshot is in a repository. A backup is one whose data stays there when its object is deleted.

const snapshotResource = "virtualmachinesnapshots"

// CreateSnapshot implements backend.Snapshots.
func (c *Cluster) CreateSnapshot(
	ctx context.Context, r backend.SnapshotRequest, p backend.Progress,
) (*v1.VirtualMachineSnapshot, error) {
	return c.take(ctx, metav1.ObjectMeta{Name: r.Name},
		v1.VirtualMachineSnapshotSpec{VMName: r.VM, DisksOnly: r.DisksOnly, Repository: r.Repository}, p)
}

// Backup implements backend.Snapshots. A snapshot becomes a backup where it is, under its own name.
func (c *Cluster) Backup(
	ctx context.Context, r backend.BackupRequest, p backend.Progress,
) (*v1.VirtualMachineSnapshot, error) {
	s, err := c.resolve(ctx, r.From, p)
	switch {
	case err != nil:
		return nil, err
	case s == nil:
		return c.take(ctx, metav1.ObjectMeta{Name: r.Name}, v1.VirtualMachineSnapshotSpec{
			VMName: r.From.Name, DisksOnly: !r.Memory, Repository: r.Repository, DeletionPolicy: v1.RetainData,
		}, p)
	case r.Repository != "" && r.Repository != s.Spec.Repository:
		return nil, fmt.Errorf("snapshot %q is in the repository of Secret %s, and a cluster cannot copy it to another: "+
			"back up the VM instead", s.Name, s.Spec.Repository)
	}
	fmt.Fprintf(c.Warnings, "snapshot %s is in its repository already, and now stays there if its object is deleted\n",
		s.Name)
	return c.setPolicy(ctx, s, v1.RetainData)
}

// take creates a snapshot of a VM, and waits for it.
func (c *Cluster) take(
	ctx context.Context, meta metav1.ObjectMeta, spec v1.VirtualMachineSnapshotSpec, p backend.Progress,
) (*v1.VirtualMachineSnapshot, error) {
	if _, err := c.Get(ctx, spec.VMName); err != nil {
		return nil, err
	}
	created, err := c.createSnapshot(ctx, meta, spec)
	if err != nil {
		return nil, err
	}
	s, err := c.awaitSnapshot(ctx, created.Name, p)
	if err != nil {
		c.discard(ctx, created, v1.DeleteData)
		return nil, err
	}
	return s, nil
}

func (c *Cluster) createSnapshot(
	ctx context.Context, meta metav1.ObjectMeta, spec v1.VirtualMachineSnapshotSpec,
) (*v1.VirtualMachineSnapshot, error) {
	// Interrupting this request could leave an object that we never learn of.
	ctx, cancel := detach(ctx)
	defer cancel()
	s, err := c.snapshots.Create(ctx, &v1.VirtualMachineSnapshot{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{})
	return s, c.explain(err)
}

// awaitSnapshot returns a snapshot once it is Ready. With an error it returns the last state that it saw, if any.
func (c *Cluster) awaitSnapshot(
	ctx context.Context, name string, p backend.Progress,
) (last *v1.VirtualMachineSnapshot, _ error) {
	for s, err := range follow(ctx, c.snapshots, name) {
		if err != nil {
			return last, c.explain(err)
		}
		last, s.TypeMeta = s, v1.TypeMeta(v1.KindVirtualMachineSnapshot)
		switch status := s.Status; {
		case s.DeletionTimestamp != nil:
			return last, fmt.Errorf("snapshot %q is being deleted", name)
		case status.Phase == v1.SnapshotReady:
			return last, nil
		case status.Phase == v1.SnapshotFailed, status.Reason == v1.ReasonRepositoryUnavailable && status.Attempt == nil:
			return last, errors.New(status.Message)
		default:
			p(cmp.Or(status.Message, "waiting for the controller"), status.Progress)
		}
	}
	return last, fmt.Errorf("snapshot %q was deleted", name)
}

// resolve returns the Ready snapshot that a source names, or nil if it names a VM.
func (c *Cluster) resolve(
	ctx context.Context, from backend.Source, p backend.Progress,
) (*v1.VirtualMachineSnapshot, error) {
	_, vmErr := c.vms.Get(ctx, from.Name, metav1.GetOptions{})
	_, snapshotErr := c.snapshots.Get(ctx, from.Name, metav1.GetOptions{})
	if err := cmp.Or(ignoreNotFound(vmErr), ignoreNotFound(snapshotErr)); err != nil {
		return nil, err
	}
	kind, err := from.Resolve(vmErr == nil, snapshotErr == nil)
	if err != nil || kind == v1.KindVirtualMachine {
		return nil, err
	}
	return c.awaitSnapshot(ctx, from.Name, p)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// setPolicy also keeps a scheduled backup from expiring. It fails if a newer object has the snapshot's name, because a
// UID cannot be changed.
func (c *Cluster) setPolicy(
	ctx context.Context, s *v1.VirtualMachineSnapshot, policy v1.DeletionPolicy,
) (*v1.VirtualMachineSnapshot, error) {
	if s.Spec.DeletionPolicy == policy && s.Labels[v1.BackupOfLabel] == "" {
		return s, nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:null}},"spec":{"deletionPolicy":%q}}`,
		s.UID, v1.BackupOfLabel, policy)
	s, err := c.snapshots.Patch(ctx, s.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return nil, err
	}
	s.TypeMeta = v1.TypeMeta(v1.KindVirtualMachineSnapshot)
	return s, nil
}

func (c *Cluster) deleteSnapshot(ctx context.Context, s *v1.VirtualMachineSnapshot, policy v1.DeletionPolicy) error {
	if _, err := c.setPolicy(ctx, s, policy); err != nil {
		return ignoreNotFound(err)
	}
	return ignoreNotFound(c.snapshots.Delete(ctx, s.Name, *metav1.NewPreconditionDeleteOptions(string(s.UID))))
}

// discard deletes a snapshot that this command has created, even after Ctrl-C. It waits a little, so that the command
// can be repeated at once.
func (c *Cluster) discard(ctx context.Context, s *v1.VirtualMachineSnapshot, policy v1.DeletionPolicy) {
	ctx, cancel := detach(ctx)
	defer cancel()
	if err := c.deleteSnapshot(ctx, s, policy); err != nil {
		fmt.Fprintf(c.Warnings, "warning: snapshot %s is left behind (%v): run kubectl delete -n %s %s %[1]s\n",
			s.Name, err, c.namespace, snapshotResource)
		return
	}
	_ = c.awaitGone(ctx, s) // The controller finishes it.
}

func (c *Cluster) awaitGone(ctx context.Context, deleted *v1.VirtualMachineSnapshot) error {
	for s, err := range follow(ctx, c.snapshots, deleted.Name) {
		if err != nil || s.UID != deleted.UID {
			return ignoreNotFound(err)
		} else if s.Status.Reason == v1.ReasonDeletionBlocked {
			return fmt.Errorf("snapshot %q will be removed once that is possible: %s", s.Name, s.Status.Message)
		}
	}
	return nil
}

// ListSnapshots implements backend.Snapshots. To list a repository it connects to that, with the Secret's credentials.
func (c *Cluster) ListSnapshots(ctx context.Context, secret string) (all []v1.VirtualMachineSnapshot, err error) {
	if secret == "" {
		return c.listSnapshots(ctx)
	}
	if errs := v1.RepositorySecret(field.NewPath("--repository"), secret); len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	data, err := c.readSecret(ctx, secret)
	if err != nil {
		return nil, err
	}
	settings, err := repository.FromSecret(data)
	if err != nil {
		return nil, fmt.Errorf("the Secret %s: %w", secret, err)
	}
	store, err := repository.New(settings)
	if err != nil {
		return nil, err
	}
	entries, err := store.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the repository from this machine: %w", err)
	}
	for _, e := range entries {
		all = append(all, translate.StoredSnapshot(e))
	}
	return all, nil
}

func (c *Cluster) listSnapshots(ctx context.Context) ([]v1.VirtualMachineSnapshot, error) {
	list, err := c.snapshots.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, c.explain(err)
	}
	for i := range list.Items {
		list.Items[i].TypeMeta = v1.TypeMeta(v1.KindVirtualMachineSnapshot)
	}
	slices.SortStableFunc(list.Items, func(a, b v1.VirtualMachineSnapshot) int {
		return cmp.Or(a.Status.Time, &a.CreationTimestamp).Compare(cmp.Or(b.Status.Time, &b.CreationTimestamp).Time)
	})
	return list.Items, nil
}

func (c *Cluster) readSecret(ctx context.Context, name string) (map[string][]byte, error) {
	var secret corev1.Secret
	err := c.core.Get().Namespace(c.namespace).Resource("secrets").Name(name).Do(ctx).Into(&secret)
	return secret.Data, err
}

// RemoveSnapshot implements backend.Snapshots. Without a repository, it leaves the data of a backup.
func (c *Cluster) RemoveSnapshot(ctx context.Context, name, secret string) error {
	if secret != "" {
		return c.removeBackup(ctx, name, secret)
	}
	s, err := c.snapshots.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return c.explain(err)
	}
	if err := c.deleteSnapshot(ctx, s, s.Spec.DeletionPolicy); err != nil {
		return err
	}
	if s.Spec.DeletionPolicy == v1.RetainData && s.Status.Phase == v1.SnapshotReady {
		fmt.Fprintf(c.Warnings, "backup %s stays in its repository: to remove it, run kubectl bellows snapshot rm %[1]s "+
			"--repository %s\n", s.Status.BackupName, s.Spec.Repository)
	}
	return c.awaitGone(ctx, s)
}

// removeBackup deletes the objects of a backup, and then its data. An object may be of an earlier backup of that name.
func (c *Cluster) removeBackup(ctx context.Context, name, secret string) error {
	for hadObject := false; ; hadObject = true {
		s, adopted, err := c.findBackup(ctx, name, secret, func(string, v1.Transfer) {})
		if err != nil && (s == nil || s.Status.Reason != v1.ReasonBackupDamaged) {
			if adopted != nil {
				c.discard(ctx, adopted, v1.RetainData)
			}
			if hadObject && s != nil && s.Status.Reason == v1.ReasonBackupNotFound {
				return nil
			}
			return err
		}
		err = c.deleteSnapshot(ctx, s, v1.DeleteData)
		if err == nil {
			err = c.awaitGone(ctx, s)
		}
		if err != nil || adopted != nil {
			return err
		}
	}
}

// findBackup returns the object of a backup, as awaitSnapshot does. If there is none it creates one, which is adopted.
func (c *Cluster) findBackup(
	ctx context.Context, name, secret string, p backend.Progress,
) (s, adopted *v1.VirtualMachineSnapshot, err error) {
	all, err := c.listSnapshots(ctx)
	if err != nil {
		return nil, nil, err
	}
	secret = cmp.Or(secret, v1.DefaultRepository)
	meta := metav1.ObjectMeta{Name: name}
	for i, o := range all {
		if o.Status.BackupName == name && o.Spec.Repository == secret && o.DeletionTimestamp == nil {
			return &all[i], nil, nil
		} else if o.Name == name {
			meta = metav1.ObjectMeta{GenerateName: name + "-"}
		}
	}
	adopted, err = c.createSnapshot(ctx, meta, v1.VirtualMachineSnapshotSpec{BackupName: name, Repository: secret})
	if err != nil {
		return nil, nil, err
	}
	s, err = c.awaitSnapshot(ctx, adopted.Name, p)
	return s, adopted, err
}
