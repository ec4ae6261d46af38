package vm

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"

	"golang.org/x/crypto/ssh"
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
			return p.warnIfRefused(p.vm, v1.ReasonCertificateRefused, err)
		}
	}
	p.requeue(p.vm.Status.RunnerCertificate.RenewTime.Time)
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

const sshPublicKey = "ssh-publickey"

// nameSSHKey chooses the name of the VM's key, which a later pass makes. The controller cannot read
// Secrets, so only the VM's status tells that one is the VM's.
func (p *pass) nameSSHKey(ctx context.Context) (err error) {
	if s := &p.vm.Status; !*p.vm.Spec.EnableSSH {
		s.SSHSecretName = ""
	} else if s.SSHSecretName == "" {
		s.SSHSecretName, err = p.freeSecretName(ctx, pod.SSHSecretName(p.vm))
	}
	return err
}

// createSSHKey comes before each pod, which could not start if someone had deleted the Secret.
func (p *pass) createSSHKey(ctx context.Context) error {
	err := p.nameSSHKey(ctx)
	if err != nil || p.vm.Status.SSHSecretName == "" {
		return err
	}
	secret, err := newSSHSecret(p.vm)
	if err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(p.Client.Create(ctx, secret))
}

func newSSHSecret(vm *v1.VirtualMachine) (*corev1.Secret, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err1 := ssh.MarshalPrivateKey(private, "")
	authorized, err2 := ssh.NewPublicKey(public)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: vm.Namespace, Name: vm.Status.SSHSecretName, OwnerReferences: pod.OwnedBy(vm),
		},
		Type: corev1.SecretTypeSSHAuth, Immutable: new(true),
		Data: map[string][]byte{
			corev1.SSHAuthPrivateKey: pem.EncodeToMemory(block), sshPublicKey: ssh.MarshalAuthorizedKey(authorized),
		},
	}, nil
}
