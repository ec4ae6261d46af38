package reconcile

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

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const sshPublicKey = "ssh-publickey"

// provideSSHKey comes before each pod, which could not start if someone had deleted the
// Secret. Without reading it, only the VM's status tells whether one that exists is the VM's.
func (p *pass) provideSSHKey(ctx context.Context) error {
	if !*p.vm.Spec.EnableSSH {
		p.vm.Status.SSHSecretName = ""
		return nil
	}
	secret, err := newSSHSecret(p.vm)
	if err != nil {
		return err
	}
	if err = p.Client.Create(ctx, secret); apierrors.IsAlreadyExists(err) && p.stored.SSHSecretName == "" {
		err = p.replaceSecret(ctx, secret)
	} else {
		err = client.IgnoreAlreadyExists(err)
	}
	if err == nil {
		p.vm.Status.SSHSecretName = secret.Name
	}
	return err
}

// replaceSecret keeps an earlier VM's key from opening this one, and from being collected
// while this one needs it.
func (p *pass) replaceSecret(ctx context.Context, secret *corev1.Secret) error {
	if err := p.confirm(ctx); err != nil {
		return err
	}
	if err := p.Client.Delete(ctx, secret); client.IgnoreNotFound(err) != nil {
		return err
	}
	return p.Client.Create(ctx, secret)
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
		ObjectMeta: metav1.ObjectMeta{Namespace: vm.Namespace, Name: pod.SSHSecretName(vm), OwnerReferences: pod.OwnedBy(vm)},
		Type:       corev1.SecretTypeSSHAuth, Immutable: new(true),
		Data: map[string][]byte{corev1.SSHAuthPrivateKey: pem.EncodeToMemory(block), sshPublicKey: ssh.MarshalAuthorizedKey(authorized)},
	}, nil
}
