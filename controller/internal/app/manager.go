package app

import (
	"crypto/tls"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/bellows-vm/bellows/controller/internal/lease"
	"github.com/bellows-vm/bellows/controller/internal/pki"
	"github.com/bellows-vm/bellows/controller/internal/reconcile"
	"github.com/bellows-vm/bellows/internal/runnerpod"
)

func newManager(config *rest.Config, scheme *runtime.Scheme, namespace string, keys *pki.Keeper) (ctrl.Manager, error) {
	runnerPods, err1 := labels.Parse(runnerpod.RunnerLabel)
	addresses, err2 := labels.Parse(lease.Label)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	return ctrl.NewManager(config, ctrl.Options{
		Scheme: scheme,
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Node{}:                  {Transform: trimNode},
				&corev1.Pod{}:                   {Label: runnerPods, Transform: trimPod},
				&corev1.PersistentVolumeClaim{}: {Transform: reconcile.TrimClaim},
				&corev1.Event{}: {
					Field: fields.SelectorFromSet(fields.Set{"involvedObject.kind": "Pod", "reason": "FailedMount"}),
				},
				&coordinationv1.Lease{}: {Label: addresses, Namespaces: map[string]cache.Config{namespace: {}}},
			},
		},
		LeaderElection: true, LeaderElectionID: "bellows-controller", LeaderElectionNamespace: namespace,
		// A leader that is shut down hands over within a second or two. One that dies is
		// replaced when its lease runs out.
		LeaderElectionReleaseOnCancel: true, RetryPeriod: new(time.Second),
		HealthProbeBindAddress: ":8081",
		WebhookServer: webhook.NewServer(webhook.Options{
			TLSOpts: []func(*tls.Config){func(c *tls.Config) { c.GetCertificate = keys.WebhookCertificate }},
		}),
	})
}
