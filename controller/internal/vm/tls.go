package vm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

var certificateKind = schema.GroupVersionKind{Group: "cert-manager.io", Version: "v1", Kind: "Certificate"}

// syncTLS asks cert-manager for the certificate of spec.tls while the VM starts and when its
// spec changes. A kind that may not exist cannot be watched, so a VM that waits looks again.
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
		// A pod that has its volumes has the Secret, whoever made it.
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
		Reason: v1.ConditionCertificatePending, Message: "the Certificate of spec.tls has yet to be made",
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
				"or make the Secret %s with tls.crt and tls.key", pod.TLSSecretName(vm))}
	}
	message := fmt.Sprintf("Certificate %s waits for ClusterIssuer %s",
		certificate.GetName(), vm.Spec.TLS.CertificateIssuer)
	conditions, _, _ := unstructured.NestedSlice(certificate.Object, "status", "conditions")
	for _, c := range conditions {
		if c, _ := c.(map[string]any); c["type"] == "Ready" && c["status"] == "True" {
			return nil
		} else if c["type"] == "Ready" {
			// The Secret that the VM has may be one that an earlier Certificate left.
			return &runnerapi.Problem{Reason: v1.ReasonNotIssued, Message: fmt.Sprint(message, ": ", c["message"])}
		}
	}
	if supplied {
		return nil
	}
	return &runnerapi.Problem{Reason: v1.ReasonNotIssued, Message: message}
}

// applyCertificate takes over one that an earlier VM of this name left, but not one that a person made.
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

// fillCertificate leaves alone the fields that others have set.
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
