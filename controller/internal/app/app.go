// Package app is the controller's process: it wires the certificates, the webhooks and the
// reconciler to a cluster.
package app

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/bellows-vm/bellows/controller/internal/admission"
	"github.com/bellows-vm/bellows/controller/internal/census"
	"github.com/bellows-vm/bellows/controller/internal/fleet"
	"github.com/bellows-vm/bellows/controller/internal/lease"
	"github.com/bellows-vm/bellows/controller/internal/pki"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/controller/internal/reconcile"
	"github.com/bellows-vm/bellows/controller/internal/runners"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Options are the controller's flags.
type Options struct {
	Namespace     string
	RunnerImage   string
	Forbidden     pod.Forbidden
	OverlayCIDR   netip.Prefix
	InPlaceResize bool
	// LocalStoragePercent is how much of its local disks a pod requests.
	LocalStoragePercent uint
	TargetTimeout       time.Duration
	Fleet               fleet.Options
	Usage               UsageOptions
	KVM                 KVMOptions
}

const (
	webhookService = "bellows-webhook"
	// refreshInterval bounds how long the webhooks stay untrusted after an upgrade has
	// replaced their configuration.
	refreshInterval = 30 * time.Second
)

// Run returns when ctx ends or the leader's lease is lost.
func Run(ctx context.Context, config *rest.Config, o Options) error {
	if err := o.Fleet.Check(); err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1.AddToScheme(scheme)); err != nil {
		return err
	}
	live, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	keys := &pki.Keeper{
		Client: live, Namespace: o.Namespace, WebhookName: fmt.Sprintf("%s.%s.svc", webhookService, o.Namespace),
	}
	if err := keepCertificates(ctx, keys); err != nil {
		return err
	}
	if o.InPlaceResize {
		o.InPlaceResize, err = canResizePods(config)
		if err != nil {
			return err
		}
	}
	manager, err := newManager(config, scheme, o.Namespace, keys)
	if err != nil {
		return err
	}
	admission.Register(manager.GetWebhookServer(), admission.Gate{Client: live, Forbidden: o.Forbidden})
	reconciler := &reconcile.Reconciler{
		Client: manager.GetClient(), Live: live, Events: manager.GetEventRecorder("bellows"),
		Runners: &runners.Set{TLS: keys.ClientConfig}, Keys: keys,
		Leases:      lease.Pool{Client: live, Reader: live, Namespace: o.Namespace, CIDR: o.OverlayCIDR},
		RunnerImage: o.RunnerImage, Forbidden: o.Forbidden, InPlaceResize: o.InPlaceResize, TargetTimeout: o.TargetTimeout,
		Acceleration: o.KVM.Acceleration, LocalStoragePercent: o.LocalStoragePercent,
	}
	err = errors.Join(
		reconciler.Register(ctx, manager),
		registerFleet(ctx, manager, live, reconciler.Runners, o),
		registerKVMProbe(manager, o),
		registerPolicies(ctx, manager),
		registerUsage(ctx, manager, reconciler.Runners, o),
		census.Register(manager, metrics.Registry),
		manager.AddHealthzCheck("ping", healthz.Ping),
		manager.AddReadyzCheck("webhooks", manager.GetWebhookServer().StartedChecker()))
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}

// keepCertificates makes them now, and keeps them fresh until ctx ends. Every replica does,
// because every replica serves the webhooks.
func keepCertificates(ctx context.Context, keys *pki.Keeper) error {
	refresh := func() error {
		if err := keys.Refresh(ctx, time.Now()); err != nil {
			return err
		}
		return admission.Trust(ctx, keys.Client, keys.Authorities().Bundle())
	}
	// An installer may make the webhooks' configuration a moment after this pod.
	err := retry.OnError(wait.Backoff{Duration: 250 * time.Millisecond, Steps: 120}, apierrors.IsNotFound, refresh)
	if err != nil {
		return err
	}
	go wait.UntilWithContext(ctx, func(context.Context) {
		if err := refresh(); err != nil && ctx.Err() == nil {
			ctrl.Log.Error(err, "cannot refresh the certificates")
		}
	}, refreshInterval)
	return nil
}

func canResizePods(config *rest.Config) (bool, error) {
	d, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return false, err
	}
	core, err := d.ServerResourcesForGroupVersion("v1")
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(core.APIResources, func(r metav1.APIResource) bool { return r.Name == "pods/resize" }), nil
}
