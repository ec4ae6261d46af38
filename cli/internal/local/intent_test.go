package local

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestWhichVMsComeBack(t *testing.T) {
	const all, restarting, none, now = "Always OnFailure Never", "Always OnFailure", "", "this boot"
	started, held := store.Intent{Boot: now}, store.Intent{State: store.Held, Boot: now}
	for name, c := range map[string]struct {
		intent store.Intent
		// ended is the reason that its supervisor recorded, if it did.
		ended     string
		suspended bool
		// These list the policies with which it is started.
		atBoot, atOnce string
	}{
		"killed": {intent: started, atBoot: restarting, atOnce: restarting},
		"killed, and then cp": {
			intent: started, ended: runnerapi.ReasonRunnerLost, atBoot: restarting, atOnce: restarting,
		},
		"killed while suspended":    {intent: started, suspended: true, atBoot: all, atOnce: restarting},
		"power cut":                 {intent: store.Intent{Boot: "earlier"}, atBoot: restarting},
		"shut down with the host":   {intent: held, ended: v1.ReasonTerminated, atBoot: all},
		"power cut in the shutdown": {intent: held, atBoot: all},
		"completed in the shutdown": {intent: held, ended: runnerapi.ReasonCompleted, atBoot: none},
		"failed in the shutdown":    {intent: held, ended: runnerapi.ReasonWorkloadFailed, atBoot: restarting},
		"completed":                 {intent: started, ended: runnerapi.ReasonCompleted, atBoot: none},
		"never started":             {intent: started, ended: runnerapi.ReasonStartFailed, atBoot: none},
		"killed during a stop":      {intent: store.Intent{State: store.Stopped}, atBoot: none},
		"due": {
			intent: store.Intent{State: store.Due, Boot: now}, ended: runnerapi.ReasonStartFailed, atBoot: all, atOnce: all,
		},
		"in the operator's service": {intent: store.Intent{Boot: now, Service: "db.service"}, atOnce: restarting},
		"first release, running":    {atBoot: restarting},
		"first release, terminated": {ended: v1.ReasonTerminated, atBoot: all},
		"first release, stopped":    {ended: runnerapi.ReasonStopped, atBoot: none},
	} {
		var atBoot, atOnce []string
		for policy := range strings.FieldsSeq(all) {
			vm := &v1.VirtualMachine{Spec: v1.VirtualMachineSpec{RestartPolicy: v1.RestartPolicy(policy)}}
			if c.ended != "" {
				translate.Ended(vm, &runnerapi.Result{Reason: c.ended}, metav1.Now())
			}
			s := standing{store.Record{VM: vm}, c.intent, c.suspended}
			if s.startsAtBoot() {
				atBoot = append(atBoot, policy)
			}
			if s.awaitsWatcher(now) {
				atOnce = append(atOnce, policy)
			}
		}
		if strings.Join(atBoot, " ") != c.atBoot || strings.Join(atOnce, " ") != c.atOnce {
			t.Errorf("%s: started at boot with %v, and at once with %v", name, atBoot, atOnce)
		}
	}
}
