package app

import (
	"errors"
	"flag"
	"net/netip"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/controller/internal/fleet"
	"github.com/bellows-vm/bellows/controller/internal/vm"
)

// Options are the controller's flags.
type Options struct {
	vm.Settings
	Namespace   string
	OverlayCIDR netip.Prefix
	Fleet       fleet.Options
	// UsageURL is nil if usage is not pushed.
	UsageURL            *url.URL
	KeepRecommendations time.Duration
	ProbePullPolicy     string
	ProbePullSecrets    []corev1.LocalObjectReference
}

// Flags defines them.
func (o *Options) Flags(f *flag.FlagSet) {
	f.StringVar(&o.Namespace, "namespace", "bellows-system", "the namespace that Bellows is installed in")
	f.StringVar(&o.RunnerImage, "runner-image", "", "the runner's image")
	f.TextVar(&o.OverlayCIDR, "overlay-cidr", netip.MustParsePrefix("10.100.0.0/16"), "the overlay's address range")
	f.BoolVar(&o.InPlaceResize, "in-place-resize", true,
		"resize pods in place if the cluster supports it; otherwise each pod reserves its VM's maximum")
	f.UintVar(&o.LocalStoragePercent, "local-storage-percent", 100,
		"the share of a VM's local disks and snapshot that its pod requests as ephemeral storage")
	f.DurationVar(&o.TargetTimeout, "target-timeout", 5*time.Minute,
		"how long a migration's target may take to be scheduled and to start")
	f.Func("forbid", "a field that no VM may have: initScript, runnerImage or extraInitContainers; may be repeated",
		o.Forbidden.Add)
	o.Fleet.Flags(f)

	f.Func("usage-url", "post usage events to `URL`/usage_events", func(text string) (err error) {
		o.UsageURL, err = url.Parse(text)
		if u := o.UsageURL; err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return errors.New("must be a URL such as https://billing.example.com/api")
		}
		return nil
	})
	f.DurationVar(&o.KeepRecommendations, "keep-recommendations", 7*24*time.Hour,
		"how long a recommendation is kept after its VM is deleted or no policy selects it")

	f.BoolVar(&o.Acceleration.AllowEmulation, "allow-emulation", false,
		"let a VM that asks for acceleration boot on a node without KVM")
	f.Func("cpu-model", "the versioned QEMU CPU `model` that VMs boot with under KVM, instead of their node's best",
		o.Acceleration.SetCPUModel)
	f.StringVar(&o.ProbePullPolicy, "probe-pull-policy", string(corev1.PullIfNotPresent),
		"the image pull policy of the pods that probe nodes for KVM")
	f.Func("probe-pull-secret", "an image pull `secret` for those pods; may be repeated", func(name string) error {
		o.ProbePullSecrets = append(o.ProbePullSecrets, corev1.LocalObjectReference{Name: name})
		return nil
	})
}
