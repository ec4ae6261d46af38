package vm

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pki"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// renewCertificate replaces the runners' certificate if it is due, or if the trusted CAs have changed.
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

// issueCertificate writes without reading, so that the controller needs no permission to read these Secrets.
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

// freeSecretName returns the usual name, or adds the VM's UID if a Secret of that name exists: it may be a user's.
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

// nameSSHKey chooses the name of the Secret for the VM's SSH key, which a later reconcile creates. The controller
// cannot read such Secrets, so only the VM's status shows that one belongs to the VM.
func (p *pass) nameSSHKey(ctx context.Context) (err error) {
	s := &p.vm.Status
	if !*p.vm.Spec.EnableSSH {
		s.SSHSecretName = ""
	} else if s.SSHSecretName == "" {
		s.SSHSecretName, err = p.freeSecretName(ctx, pod.SSHSecretName(p.vm))
	}
	return err
}

// createSSHKey creates the Secret unless it exists.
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

var certificateKind = schema.GroupVersionKind{Group: "cert-manager.io", Version: "v1", Kind: "Certificate"}

// syncTLS asks cert-manager for the certificate of spec.tls while the VM starts and when its spec changes. It
// polls, because a kind that may not be installed cannot be watched.
func (p *pass) syncTLS(ctx context.Context) {
	s := &p.vm.Status
	waiting := meta.FindStatusCondition(s.Conditions, v1.ConditionCertificatePending) != nil
	if p.vm.Spec.TLS == nil || s.Phase.Live() && p.stored.ObservedGeneration == p.vm.Generation && !waiting {
		return
	}
	var why *runnerapi.Problem
	if !s.Phase.Ended() {
		certificate, err := p.applyCertificate(ctx)
		if err == nil || noCertManager(err) {
			s.TLSSecretName = cmp.Or(s.TLSSecretName, pod.TLSSecretName(p.vm))
		}
		// If the pod's volumes are mounted, the Secret exists, whoever created it.
		supplied := s.StartTime != nil || s.PodIP != ""
		why = certificateProblem(p.vm, certificate, err, supplied)
	}
	translate.Condition(p.vm, v1.ConditionCertificatePending, why, p.now)
	if why != nil {
		p.requeue(p.now.Add(retryRefused))
	}
}

func noCertManager(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }

// tlsSecretUnnamed keeps a pod from mounting one Secret while the Certificate may yet name another.
func tlsSecretUnnamed(vm *v1.VirtualMachine) *runnerapi.Problem {
	if vm.Spec.TLS == nil || vm.Status.TLSSecretName != "" {
		return nil
	}
	return &runnerapi.Problem{
		Reason: v1.ConditionCertificatePending, Message: "the Certificate of spec.tls has not been created yet",
	}
}

func certificateProblem(
	vm *v1.VirtualMachine, certificate *unstructured.Unstructured, err error, supplied bool,
) *runnerapi.Problem {
	switch absent := noCertManager(err); {
	case err != nil && !absent:
		return &runnerapi.Problem{Reason: v1.ReasonCertificateRefused, Message: err.Error()}
	case supplied && absent:
		return nil
	case absent:
		return &runnerapi.Problem{Reason: v1.ReasonNoCertManager, Message: fmt.Sprintf(
			"spec.tls needs cert-manager, whose CRDs are not installed: install it, "+
				"or create the Secret %s with tls.crt and tls.key", pod.TLSSecretName(vm))}
	}
	message := fmt.Sprintf("Certificate %s waits for ClusterIssuer %s",
		certificate.GetName(), vm.Spec.TLS.CertificateIssuer)
	conditions, _, _ := unstructured.NestedSlice(certificate.Object, "status", "conditions")
	for _, c := range conditions {
		c, _ := c.(map[string]any)
		switch observed, known := c["observedGeneration"].(int64); {
		case c["type"] != "Ready":
		case known && observed < certificate.GetGeneration():
			// This describes an earlier spec.
			return &runnerapi.Problem{Reason: v1.ReasonNotIssued, Message: message}
		case c["status"] == "True":
			return nil
		default:
			// The VM's Secret may be left over from an earlier Certificate.
			return &runnerapi.Problem{Reason: v1.ReasonNotIssued, Message: fmt.Sprint(message, ": ", c["message"])}
		}
	}
	if supplied {
		return nil
	}
	return &runnerapi.Problem{Reason: v1.ReasonNotIssued, Message: message}
}

// applyCertificate adopts a Certificate left by an earlier VM of this name, but does not change a user's.
func (p *pass) applyCertificate(ctx context.Context) (*unstructured.Unstructured, error) {
	c := &unstructured.Unstructured{}
	c.SetGroupVersionKind(certificateKind)
	c.SetNamespace(p.key.Namespace)
	c.SetName(pod.TLSSecretName(p.vm))
	err := p.Live.Get(ctx, client.ObjectKeyFromObject(c), c)
	if apierrors.IsNotFound(err) {
		return c, p.createCertificate(ctx, c)
	} else if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(c.GetOwnerReferences(), func(o metav1.OwnerReference) bool {
		return o.Kind == v1.KindVirtualMachine && o.Name == p.vm.Name
	}) {
		return c, nil
	}
	before := c.DeepCopy()
	secret, _, _ := unstructured.NestedString(c.Object, "spec", "secretName")
	p.vm.Status.TLSSecretName = cmp.Or(p.vm.Status.TLSSecretName, secret, pod.TLSSecretName(p.vm))
	fillCertificate(c, p.vm, p.vm.Status.TLSSecretName)
	if equality.Semantic.DeepEqual(c, before) {
		return c, nil
	}
	return c, p.Client.Update(ctx, c)
}

// createCertificate names the Secret that the VM's pods mount, or else one that does not exist, because
// cert-manager overwrites one that does.
func (p *pass) createCertificate(ctx context.Context, c *unstructured.Unstructured) (err error) {
	secret := p.stored.TLSSecretName
	if secret == "" {
		secret, err = p.freeSecretName(ctx, pod.TLSSecretName(p.vm))
	}
	if err != nil {
		return err
	}
	fillCertificate(c, p.vm, secret)
	err = p.Client.Create(ctx, c)
	if err == nil {
		p.vm.Status.TLSSecretName = secret
	}
	return err
}

// fillCertificate keeps the fields that others have set.
func fillCertificate(c *unstructured.Unstructured, vm *v1.VirtualMachine, secret string) {
	t, spec := vm.Spec.TLS, map[string]any{}
	theirs, _ := c.Object["spec"].(map[string]any)
	maps.Copy(spec, theirs)
	maps.Copy(spec, map[string]any{
		"secretName":  secret,
		"issuerRef":   map[string]any{"group": certificateKind.Group, "kind": "ClusterIssuer", "name": t.CertificateIssuer},
		"dnsNames":    []any{t.ServerName},
		"duration":    t.ExpireAfter.Duration.String(),
		"renewBefore": t.RenewBefore.Duration.String(),
	})
	c.Object["spec"] = spec
	c.SetOwnerReferences(pod.OwnedBy(vm))
}
