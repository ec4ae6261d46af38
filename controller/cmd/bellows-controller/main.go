// Command bellows-controller maps VirtualMachines and their migrations to runner pods, and
// serves their webhooks.
package main

import (
	"flag"
	"net/http"
	_ "net/http/pprof"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/bellows-vm/bellows/controller/internal/app"
	"github.com/bellows-vm/bellows/internal/logging"
)

func main() {
	var o app.Options
	o.Flags(flag.CommandLine)
	profiles := flag.String("pprof-address", "",
		"where to serve Go's profiles, without authentication, such as 127.0.0.1:6060")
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
		log.Fatal("the controller failed", zap.Error(err))
	}
}
