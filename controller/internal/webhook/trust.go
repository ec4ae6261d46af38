package webhook

import (
	"bytes"
	"context"
	"errors"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// configurationName is that of both webhook configurations.
const configurationName = "bellows"

// Trust makes the API server trust these authorities for the webhooks. It writes only if
// that changes something. The client must not read from a cache.
func Trust(ctx context.Context, c client.Client, bundle []byte) error {
	mutating, validating := &registrationv1.MutatingWebhookConfiguration{},
		&registrationv1.ValidatingWebhookConfiguration{}
	return errors.Join(
		setBundle(ctx, c, mutating, bundle, func() (configs []*registrationv1.WebhookClientConfig) {
			for i := range mutating.Webhooks {
				configs = append(configs, &mutating.Webhooks[i].ClientConfig)
			}
			return configs
		}),
		setBundle(ctx, c, validating, bundle, func() (configs []*registrationv1.WebhookClientConfig) {
			for i := range validating.Webhooks {
				configs = append(configs, &validating.Webhooks[i].ClientConfig)
			}
			return configs
		}))
}

func setBundle(
	ctx context.Context, c client.Client, object client.Object, bundle []byte,
	configs func() []*registrationv1.WebhookClientConfig,
) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := c.Get(ctx, client.ObjectKey{Name: configurationName}, object); err != nil {
			return err
		}
		changed := false
		for _, config := range configs() {
			changed = changed || !bytes.Equal(config.CABundle, bundle)
			config.CABundle = bundle
		}
		if !changed {
			return nil
		}
		return c.Update(ctx, object)
	})
}
