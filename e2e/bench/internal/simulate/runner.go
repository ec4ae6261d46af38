package simulate

import (
	"context"
	"crypto/tls"

	"github.com/gorilla/websocket"

	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// runner speaks a runner's protocol, for an idle guest that boots and resizes in no time.
type runner struct {
	tls      *tls.Config
	life     context.Context
	end      context.CancelFunc
	observed watch.Value[runnerapi.Observed]
}

func (r *runner) serve(conn *websocket.Conn) {
	ctx, cancel := context.WithCancel(r.life)
	defer cancel()
	go func() {
		defer conn.Close()
		for o := range r.observed.Follow(ctx) {
			if conn.WriteJSON(o) != nil {
				return
			}
		}
	}()
	for {
		var d runnerapi.Desired
		if conn.ReadJSON(&d) != nil {
			return
		}
		r.observed.Update(func(o *runnerapi.Observed) { *o = obey(d, o.Usage) })
	}
}

// obey returns the state of a runner that has done all that it was told.
func obey(d runnerapi.Desired, usage *runnerapi.Usage) runnerapi.Observed {
	size := d.BoundedSize()
	if usage == nil {
		usage = firstUsage(size)
	}
	vcpus := int(size.CPU+999) / 1000
	o := runnerapi.Observed{
		Phase: runnerapi.Running,
		Runtime: &runnerapi.Runtime{
			Accelerator: "simulated", CPUScaling: d.Machine.CPUScaling, Kernel: "simulated", QEMUVersion: "simulated",
		},
		Workload: guestapi.State{Running: true},
		Resources: runnerapi.Resources{
			Requested: size, Revision: d.Revision, CPU: size.CPU,
			PluggedVCPUs: vcpus, OnlineVCPUs: vcpus, PluggedMemory: size.Memory, OnlineMemory: size.Memory,
		},
		Usage: acknowledged(*usage, d.Receipt),
	}
	if d.Autoscaling != nil {
		o.Scaling = &runnerapi.Scaling{Needed: size, Requested: size, Granted: size}
	}
	return o
}
