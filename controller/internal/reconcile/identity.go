package reconcile

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pki"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// renewCertificate replaces the runners' certificate if it is due, or the authorities have changed.
func (p *pass) renewCertificate(ctx context.Context) error {
	c := p.vm.Status.RunnerCertificate
	if c == nil || c.Authorities != p.Keys.Authorities().Digest() || !p.now.Before(&c.RenewTime) {
		if err := p.issueCertificate(ctx); err != nil {
			return err
		}
	}
	p.lookAgainAt(p.vm.Status.RunnerCertificate.RenewTime.Time)
	return nil
}

// issueCertificate writes without reading, so the controller needs no right to read Secrets.
func (p *pass) issueCertificate(ctx context.Context) error {
	authorities := p.Keys.Authorities().Digest()
	files, err := p.Keys.RunnerFiles(p.vm.UID, p.now.Time)
	if err != nil {
		return err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.vm.Namespace, Name: pod.SecretName(p.vm), OwnerReferences: pod.OwnedBy(p.vm),
		},
		Type: corev1.SecretTypeTLS, Data: files,
	}
	err = p.Client.Update(ctx, secret)
	if apierrors.IsNotFound(err) {
		err = p.Client.Create(ctx, secret)
	}
	if err == nil {
		p.vm.Status.RunnerCertificate = &v1.RunnerCertificate{
			Authorities: authorities, RenewTime: metav1.NewTime(p.now.Add(pki.RenewAfter)).Rfc3339Copy(),
		}
	}
	return err
}

// freeSecretName returns the usual name unless a Secret has it, which may be a person's. It then
// adds the VM's UID.
func (p *pass) freeSecretName(ctx context.Context, usual string) (string, error) {
	trial := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.vm.Namespace, Name: usual, OwnerReferences: pod.OwnedBy(p.vm)},
	}
	err := p.Client.Create(ctx, trial, client.DryRunAll)
	switch {
	case apierrors.IsAlreadyExists(err):
		return usual + "-" + string(p.vm.UID), nil
	case err != nil:
		return "", err
	default:
		return usual, nil
	}
}
