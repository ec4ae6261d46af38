package product

import (
	"context"
	"encoding/json"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/bellows-vm/bellows/e2e/bench/internal/probe"
)

// Agent returns the guest's PID 1, as the guest sees it.
func (v *VM) Agent(ctx context.Context) (Process, error) {
	err := v.installProbe(ctx)
	if err != nil {
		return Process{}, err
	}
	status, err := v.side.Host.Bellows(ctx, "exec", v.name, "-u", "root", "--", probeInGuest, probe.ShowAgent)
	agent := parseStatus(status)
	if err == nil && agent.Resident == 0 {
		err = fmt.Errorf("the agent's status has no VmRSS: %q", status)
	}
	return agent, err
}

// IdleUse is the share of a core that each part has used, in each window.
type IdleUse struct{ Runner, Agent, Supervisor []float64 }

// WatchIdle leaves the VM alone for some windows of time, once it has settled.
// The guest's probe is silent until they are over, so that it gives the agent no work.
func (v *VM) WatchIdle(ctx context.Context, w probe.Windows) (use IdleUse, err error) {
	if err := v.installProbe(ctx); err != nil {
		return use, err
	}
	processes, err := v.Processes()
	if err != nil {
		return use, err
	}
	runner, err := processes.Find(Runner)
	if err != nil {
		return use, err
	}
	supervisor, err := processes.Find(Supervisor)
	if err != nil {
		return use, err
	}
	request, err := json.Marshal(w)
	if err != nil {
		return use, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { use.Runner, err = w.Watch(ctx, runner.PID); return err })
	group.Go(func() (err error) { use.Supervisor, err = w.Watch(ctx, supervisor.PID); return err })
	group.Go(func() error {
		// The guest's windows start later than the host's, and so its answer comes after those.
		out, err := v.side.Host.Bellows(ctx, "exec", v.name, "--", probeInGuest, probe.WatchInit, string(request))
		if err != nil {
			return err
		}
		return json.Unmarshal([]byte(out), &use.Agent)
	})
	err = group.Wait()
	return use, err
}
