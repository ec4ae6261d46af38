package reconcile

import (
	"context"
	"net"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/lease"
	"github.com/bellows-vm/bellows/controller/internal/pki"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/translate"
)

// leaseAddress gives a VM that wants one its overlay address, for as long as it exists.
func (p *pass) leaseAddress(ctx context.Context) error {
	if n := p.vm.Spec.ExtraNetwork; n == nil || !n.Enable || p.stored.ExtraNetIP != "" {
		return nil
	}
	address, err := p.Leases.Acquire(ctx, lease.Holder{Kind: v1.KindVirtualMachine, Namespace: p.vm.Namespace, Name: p.vm.Name, UID: p.vm.UID})
	if err == nil {
		translate.OverlayAddress(p.vm, address)
	}
	return err
}

// overlay returns the guest's second interface, if it has one.
func (p *pass) overlay() *runnerapi.Overlay {
	address, err := netip.ParseAddr(p.stored.ExtraNetIP)
	if err != nil || p.vm.Spec.ExtraNetwork == nil {
		return nil
	}
	bits, _ := net.IPMask(net.ParseIP(p.stored.ExtraNetMask).To4()).Size()
	return &runnerapi.Overlay{Link: p.vm.Spec.ExtraNetwork.Interface, Address: netip.PrefixFrom(address, bits)}
}

// releaseLeases frees the address of a deleted VM, once no pod of it can be using it.
func (p *pass) releaseLeases(ctx context.Context) error {
	for i := range p.leases {
		holder, _ := lease.HolderOf(&p.leases[i])
		itsPod := func(o corev1.Pod) bool {
			owner := metav1.GetControllerOf(&o)
			return owner == nil || owner.UID == holder.UID
		}
		if p.vm != nil && p.vm.UID == holder.UID || slices.ContainsFunc(p.pods, itsPod) {
			continue
		}
		if err := p.confirm(ctx); err != nil {
			return err
		}
		if err := p.Client.Delete(ctx, &p.leases[i], client.Preconditions{UID: &p.leases[i].UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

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
		ObjectMeta: metav1.ObjectMeta{Namespace: p.vm.Namespace, Name: pod.SecretName(p.vm), OwnerReferences: pod.OwnedBy(p.vm)},
		Type:       corev1.SecretTypeTLS, Data: files,
	}
	if err = p.Client.Update(ctx, secret); apierrors.IsNotFound(err) {
		err = p.Client.Create(ctx, secret)
	}
	if err == nil {
		p.vm.Status.RunnerCertificate = &v1.RunnerCertificate{Authorities: authorities, RenewTime: metav1.NewTime(p.now.Add(pki.RenewAfter)).Rfc3339Copy()}
	}
	return err
}
