package app

import (
	"context"
	"errors"
	"flag"
	"net/url"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/bellows-vm/bellows/controller/internal/metering"
	"github.com/bellows-vm/bellows/controller/internal/recommend"
	"github.com/bellows-vm/bellows/controller/internal/runners"
)

// UsageOptions are the flags for metering and recommendations.
type UsageOptions struct {
	// URL is nil if usage is not pushed.
	URL                 *url.URL
	KeepRecommendations time.Duration
}

// Flags defines them.
func (o *UsageOptions) Flags(f *flag.FlagSet) {
	f.Func("usage-url", "post usage events to `URL`/usage_events", func(text string) (err error) {
		o.URL, err = url.Parse(text)
		if err != nil || o.URL.Host == "" || o.URL.Scheme != "http" && o.URL.Scheme != "https" {
			return errors.New("must be a URL such as https://billing.example.com/api")
		}
		return nil
	})
	f.DurationVar(&o.KeepRecommendations, "keep-recommendations", 7*24*time.Hour,
		"how long a recommendation outlives its VM, or the VM's policy")
}

func registerUsage(ctx context.Context, m ctrl.Manager, set *runners.Set, o Options) error {
	live, err := client.New(m.GetConfig(),
		client.Options{Scheme: m.GetScheme(), Mapper: m.GetRESTMapper(), HTTPClient: m.GetHTTPClient()})
	if err != nil {
		return err
	}
	var receiver metering.Receiver
	if o.Usage.URL != nil {
		receiver = metering.HTTPReceiver(o.Usage.URL)
	}
	collector := metering.New(receiver, live, o.Namespace, metrics.Registry)
	recommender := &recommend.Reconciler{Client: m.GetClient(), Grace: o.Usage.KeepRecommendations}
	return errors.Join(collector.Register(ctx, m, set), recommender.Register(m, set))
}
