package reconcile

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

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

// provideSSHKey comes before each pod, which could not start if someone had deleted the Secret.
func (p *pass) provideSSHKey(ctx context.Context) error {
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
