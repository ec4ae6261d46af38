// Command bellows-controller maps VirtualMachines and their migrations to runner pods, and
// serves their webhooks.
package main

import (
	"flag"
	"net/http"
	_ "net/http/pprof" // For --pprof-address.
	"net/netip"
	"time"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/bellows-vm/bellows/controller/internal/app"
	"github.com/bellows-vm/bellows/internal/logging"
)

func main() {
	var o app.Options
	flag.StringVar(&o.Namespace, "namespace", "bellows-system", "the namespace that Bellows is installed in")
	flag.StringVar(&o.RunnerImage, "runner-image", "", "the runner's image")
	flag.TextVar(&o.OverlayCIDR, "overlay-cidr", netip.MustParsePrefix("10.100.0.0/16"), "the addresses of the overlay")
	flag.BoolVar(&o.InPlaceResize, "in-place-resize", true,
		"resize pods, if the cluster can; otherwise each reserves its VM's maximum")
	flag.UintVar(&o.LocalStoragePercent, "local-storage-percent",
		100, "how much of a VM's local disks and saved memory its pod requests as ephemeral storage")
	flag.DurationVar(&o.TargetTimeout, "target-timeout", 5*time.Minute,
		"how long a migration's target may take to be scheduled and to start")
	flag.Func("forbid", "a field that no VM may have: initScript, runnerImage or extraInitContainers; may be repeated",
		o.Forbidden.Add)
	profiles := flag.String("pprof-address", "",
		"where to serve Go's profiles, without authentication, such as 127.0.0.1:6060")
	o.Fleet.Flags(flag.CommandLine)
	o.Usage.Flags(flag.CommandLine)
	o.KVM.Flags(flag.CommandLine)
	flag.Parse()

	log := logging.New("controller")
	ctrl.SetLogger(zapr.NewLogger(log))
	klog.SetLogger(zapr.NewLogger(log))
	if o.RunnerImage == "" {
		log.Fatal("--runner-image is required")
	}
	if *profiles != "" {
		go func() { log.Fatal("cannot serve the profiles", zap.Error(http.ListenAndServe(*profiles, nil))) }()
	}
	if err := app.Run(ctrl.SetupSignalHandler(), ctrl.GetConfigOrDie(), o); err != nil {
		log.Fatal("the controller cannot go on", zap.Error(err))
	}
}
