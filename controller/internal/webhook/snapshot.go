package webhook

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// A snapshot may hold the content of its VM's Secrets, and the controller opens a repository for whoever names its
// Secret. So only someone who may read all of those can make or use a snapshot.

// secrets are what a user must be able to read.
type secrets struct {
	names []string
	// unknown, unless empty, says why there may be others. Then the user must be able to read all in the namespace.
	unknown string
}

// checkSnapshot validates a snapshot that is being deleted too, because its spec says which data to remove.
func (g validator) checkSnapshot(ctx context.Context, r admission.Request) (field.ErrorList, error) {
	var s, old v1.VirtualMachineSnapshot
	if err := json.Unmarshal(r.Object.Raw, &s); err != nil {
		return nil, err
	}
	_ = json.Unmarshal(r.OldObject.Raw, &old) // There is none at creation.
	s.Default()
	old.Default()
	path, needs := field.NewPath("spec"), secrets{names: []string{s.Spec.Repository}}
	if r.Operation != admissionv1.Create {
		// With this label a snapshot expires, and makes others expire.
		if label := s.Labels[v1.BackupOfLabel]; label != "" && label != old.Labels[v1.BackupOfLabel] {
			errs, err := g.checkSecrets(ctx, r, field.NewPath("metadata", "labels").Key(v1.BackupOfLabel), needs)
			if len(errs) > 0 || err != nil {
				return errs, err
			}
		}
		if s.Spec == old.Spec {
			return nil, nil
		} else if errs := s.ValidateUpdate(&old); len(errs) > 0 || s.Spec.DeletionPolicy == v1.RetainData {
			return errs, nil
		}
		return g.checkSecrets(ctx, r, path.Child("deletionPolicy"), needs)
	}
	if errs := s.Validate(); len(errs) > 0 {
		return errs, nil
	}
	if s.Spec.VMName != "" {
		var vm v1.VirtualMachine
		err := g.Client.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: s.Spec.VMName}, &vm)
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		needs = secretsOf(&vm, s.Spec.Repository)
		if err != nil {
			needs.unknown = "VM " + s.Spec.VMName + " does not exist"
		}
	}
	return g.checkSecrets(ctx, r, path, needs)
}

func secretsOf(vm *v1.VirtualMachine, repository string) secrets {
	s := secrets{names: append(vm.SecretNames(), cmp.Or(repository, v1.DefaultRepository))}
	if vm.Spec.TLS != nil && vm.Status.TLSSecretName == "" {
		s.unknown = "the Secret of spec.tls has no name yet"
	}
	return s
}

// checkSnapshotFields looks only at what a request sets or changes, so that anyone may still resize the VM.
func (g validator) checkSnapshotFields(ctx context.Context, r admission.Request) (errs field.ErrorList, err error) {
	var vm, old v1.VirtualMachine
	if err := json.Unmarshal(r.Object.Raw, &vm); err != nil {
		return nil, err
	}
	_ = json.Unmarshal(r.OldObject.Raw, &old) // There is none at creation.
	// A status in the request is the user's own text.
	vm.Status = old.Status
	if r.Operation == admissionv1.Create {
		errs, err = g.checkNewSources(ctx, r, &vm)
	}
	if len(errs) > 0 || err != nil {
		return errs, err
	}
	if b := vm.Spec.Backup; b != nil && !equality.Semantic.DeepEqual(b, old.Spec.Backup) {
		errs, err = g.checkSecrets(ctx, r, field.NewPath("spec", "backup"), secretsOf(&vm, b.Repository))
	}
	from := vm.PendingRestore()
	if err != nil || from == nil || equality.Semantic.DeepEqual(from, old.Spec.RestoreFrom) {
		return errs, err
	}
	var s v1.VirtualMachineSnapshot
	err = g.Client.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: from.Snapshot}, &s)
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	s.Default()
	needs := secrets{names: append(s.Status.Secrets, s.Spec.Repository)}
	if s.Status.Phase != v1.SnapshotReady || s.DeletionTimestamp != nil {
		needs.unknown = "snapshot " + from.Snapshot + " is not ready"
	}
	more, err := g.checkSecrets(ctx, r, field.NewPath("spec", "restoreFrom"), needs)
	return append(errs, more...), err
}

// checkNewSources keeps a user from reading a repository's Secret through a VM, and so every snapshot in it.
func (g validator) checkNewSources(
	ctx context.Context, r admission.Request, vm *v1.VirtualMachine,
) (field.ErrorList, error) {
	var controller admission.Request
	controller.Namespace, controller.UserInfo.Username = r.Namespace, g.Controller
	type reference struct {
		path   *field.Path
		secret *corev1.SecretVolumeSource
	}
	var references []reference
	for i, d := range vm.Spec.Disks {
		path := field.NewPath("spec", "disks").Index(i)
		if d.ImportFrom != nil && vm.Spec.RestoreFrom != nil {
			return field.ErrorList{field.Forbidden(path.Child("importFrom"), "remove it: restoreFrom fills the volumes")}, nil
		}
		references = append(references, reference{path.Child("secret"), d.Secret})
	}
	for _, s := range vm.Spec.Guest.EnvSources() {
		references = append(references, reference{s.Field, s.Disk.Secret})
	}
	checked := map[string]bool{}
	for _, ref := range references {
		if ref.secret == nil || checked[ref.secret.SecretName] {
			continue
		}
		checked[ref.secret.SecretName] = true
		isRepository, err := g.mayGetSecret(ctx, controller, ref.secret.SecretName)
		var errs field.ErrorList
		if isRepository {
			errs, err = g.checkSecrets(ctx, r, ref.path, secrets{names: []string{ref.secret.SecretName}})
		}
		if len(errs) > 0 || err != nil {
			return errs, err
		}
	}
	return nil, nil
}

// mayGetSecret asks about every Secret of the namespace if the name is empty.
func (g validator) mayGetSecret(ctx context.Context, r admission.Request, name string) (bool, error) {
	return g.may(ctx, r, authorizationv1.ResourceAttributes{Verb: "get", Resource: "secrets", Name: name})
}

func (g validator) checkSecrets(
	ctx context.Context, r admission.Request, path *field.Path, needs secrets,
) (field.ErrorList, error) {
	user := r.UserInfo.Username
	// The controller acts on a spec.backup, which was checked.
	if user == g.Controller {
		return nil, nil
	}
	forbid := func(what string) field.ErrorList {
		return field.ErrorList{field.Forbidden(path, fmt.Sprintf("needs the right to read the Secrets of a snapshot's "+
			"VM and repository, and in namespace %s, %s may not get %s", r.Namespace, user, what))}
	}
	if all, err := g.mayGetSecret(ctx, r, ""); all || err != nil {
		return nil, err
	} else if needs.unknown != "" {
		return forbid("every Secret, which is necessary because " + needs.unknown), nil
	}
	for _, name := range needs.names {
		if allowed, err := g.mayGetSecret(ctx, r, name); err != nil {
			return nil, err
		} else if !allowed {
			return forbid("Secret " + name), nil
		}
	}
	return nil, nil
}
