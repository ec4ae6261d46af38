package agent

import (
	"context"
	"io"
	"log"
	"os"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/guest-agent/internal/signals"
	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/proto/wire"
)

// whileOpen returns a context that also ends with a stream on which the runner sends no more.
func whileOpen(ctx context.Context, stream io.Reader) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, stream)
	}()
	return ctx
}

func (a *agent) needed(ctx context.Context, stream io.Reader, shrinkTo *guestapi.Size) (units.Bytes, error) {
	var target units.Bytes
	if shrinkTo != nil {
		target = shrinkTo.HotplugMemory
		a.resources.MakeRoom(whileOpen(ctx, stream), target)
	}
	return a.resources.Needed(a.throttle.Reserve(target))
}

// matchQueues gives each network interface a queue pair for each online vCPU, from now on.
// Linux enables only as many as there were vCPUs when it found the device.
func (a *agent) matchQueues(interfaces []guestapi.Interface) {
	for vcpus := range a.resources.OnlineVCPUs(context.Background()) {
		var err error
		interfaces, err = system.MatchQueues(interfaces, vcpus)
		if err != nil {
			log.Print(err)
		}
		if len(interfaces) == 0 {
			return
		}
	}
}

// openSignals returns what sends them.
func (a *agent) openSignals(ctx context.Context, stream io.ReadWriter) (func(), error) {
	if a.workload.Load() == nil {
		return nil, errNotBooted
	}
	source, err := signals.Open(a.resources.BootMemory(), a.steal, a.throttle.Waiting)
	if err != nil {
		return nil, err
	}
	return func() {
		defer source.Close()
		var sendErr error
		err := source.Run(whileOpen(ctx, stream), func(s guestapi.Signals) error {
			sendErr = wire.Write(stream, s)
			return sendErr
		})
		if err != nil && sendErr == nil {
			log.Printf("measure the load: %v", err)
		}
	}, nil
}

func (a *agent) setCaches(ctx context.Context, order uint64, r guestapi.Request) (string, error) {
	tuner := a.tuner.Load()
	if tuner == nil {
		return "", errNotBooted
	}
	return tuner.Set(ctx, order, r.Caches, r.Wait.Duration()), nil
}

// oomKill looks first, because a guest that thrashes hears of the request late. If the kernel has
// killed the culprit meanwhile, this would kill a bystander.
func oomKill(known *int64) error {
	events, _ := os.ReadFile(cgroup.WorkloadFile("memory.events"))
	if known != nil && procfs.Field(events, "oom_kill") > *known {
		return nil
	}
	return system.OOMKill()
}
