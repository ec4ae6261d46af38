package qemu

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/proto/units"
)

// VCPU is a vCPU that is plugged.
type VCPU struct {
	// Thread is the host's thread that runs it.
	Thread int    `json:"thread-id"`
	Path   string `json:"qom-path"`
	Place  struct {
		Core int `json:"core-id"`
	} `json:"props"`
}

// VCPUs lists the plugged vCPUs in the order of their cores.
func (p *Process) VCPUs(ctx context.Context) ([]VCPU, error) {
	var vcpus []VCPU
	err := p.monitor.Call(ctx, "query-cpus-fast", nil, &vcpus)
	slices.SortFunc(vcpus, func(a, b VCPU) int { return a.Place.Core - b.Place.Core })
	return vcpus, err
}

// PlugCPU adds a vCPU.
func (p *Process) PlugCPU(ctx context.Context, core int) error {
	return p.monitor.Call(ctx, "device_add", object{
		"driver": p.hardware.cpuDriver(), "id": cpuID(core), "socket-id": 0, "core-id": core, "thread-id": 0,
	}, nil)
}

// UnplugCPU asks the guest to eject a vCPU. See Hardware.CanUnplugCPUs.
func (p *Process) UnplugCPU(ctx context.Context, core int) error {
	// If this could be interrupted, nobody would know whether there is an ejection to wait for.
	err := p.monitor.Call(context.WithoutCancel(ctx), "device_del", object{"id": cpuID(core)}, nil)
	if _, refused := errors.AsType[*qmp.Error](err); !refused {
		p.unplugging.Set(unplug{core, time.Now().Add(unplugTimeout)})
	}
	return err
}

// unplugTimeout is how long a guest may take to eject a vCPU before that counts as a refusal. It is less than a
// resize's stall timeout, so that the next resize outlasts it.
const unplugTimeout = 8 * time.Second

type unplug struct {
	core     int
	deadline time.Time
}

// VCPUsAfterUnplug is VCPUs once the guest has acted on the last UnplugCPU. That request cannot be
// withdrawn, so a vCPU may still disappear after its caller has stopped waiting.
func (p *Process) VCPUsAfterUnplug(ctx context.Context) (vcpus []VCPU, err error) {
	pending := p.unplugging.Get()
	err = p.Await(ctx, 50*time.Millisecond, func() (bool, error) {
		vcpus, err = p.VCPUs(ctx)
		plugged := slices.ContainsFunc(vcpus, func(v VCPU) bool { return v.Place.Core == pending.core })
		return !plugged || time.Now().After(pending.deadline), err
	})
	if err == nil {
		p.unplugging.Set(unplug{})
	}
	return vcpus, err
}

func (p *Process) get(ctx context.Context, path, name string, value any) error {
	return p.monitor.Call(ctx, "qom-get", object{"path": path, "property": name}, value)
}

// PluggedMemory returns how much memory beyond the boot memory the guest holds.
func (p *Process) PluggedMemory(ctx context.Context) (size units.Bytes, err error) {
	if p.hardware.HotplugRegion > 0 {
		err = p.get(ctx, memoryDevice, "size", &size)
	}
	return size, err
}

// RequestMemory sets virtio-mem's requested size, which excludes the boot memory. Repeating a request makes the guest's
// driver retry now, rather than after 50 seconds.
func (p *Process) RequestMemory(ctx context.Context, size units.Bytes) error {
	if p.hardware.HotplugRegion == 0 {
		return nil
	}
	return p.monitor.Call(ctx, "qom-set", object{"path": memoryDevice, "property": "requested-size", "value": size}, nil)
}

// CurrentHardware returns the hardware as resizes have left it.
func (p *Process) CurrentHardware(ctx context.Context) (Hardware, error) {
	vcpus, err := p.VCPUsAfterUnplug(ctx)
	if err != nil {
		return Hardware{}, err
	}
	h := p.hardware
	h.Cores = nil
	for _, vcpu := range vcpus[1:] {
		h.Cores = append(h.Cores, vcpu.Place.Core)
	}
	h.Plugged, err = p.PluggedMemory(ctx)
	return h, err
}
