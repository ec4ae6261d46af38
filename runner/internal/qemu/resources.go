package qemu

import (
	"context"
	"slices"

	"github.com/bellows-vm/bellows/proto/units"
)

// VCPU is a vCPU that is plugged.
type VCPU struct {
	// Thread is the host's thread that runs it.
	Thread int `json:"thread-id"`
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
	return p.monitor.Call(ctx, "device_add", struct {
		Driver string `json:"driver"`
		ID     string `json:"id"`
		Socket int    `json:"socket-id"`
		Core   int    `json:"core-id"`
		Thread int    `json:"thread-id"`
	}{Driver: cpuDriver, ID: cpuID(core), Core: core}, nil)
}

// UnplugCPU asks the guest to give a vCPU up. See Hardware.CanUnplugCPUs.
func (p *Process) UnplugCPU(ctx context.Context, core int) error {
	return p.monitor.Call(ctx, "device_del", byID{cpuID(core)}, nil)
}

type byID struct {
	ID string `json:"id"`
}

type property struct {
	Path  string       `json:"path"`
	Name  string       `json:"property"`
	Value *units.Bytes `json:"value,omitempty"`
}

// PluggedMemory returns how much memory beyond the boot memory the guest holds.
func (p *Process) PluggedMemory(ctx context.Context) (size units.Bytes, err error) {
	if p.Hardware.HotplugRegion > 0 {
		err = p.monitor.Call(ctx, "qom-get", property{Path: memoryDevice, Name: "size"}, &size)
	}
	return size, err
}

// RequestMemory asks the guest to hold that much beyond the boot memory. Repeating a request
// makes the guest's driver try again now, which on its own it would do after 50 seconds.
func (p *Process) RequestMemory(ctx context.Context, size units.Bytes) error {
	if p.Hardware.HotplugRegion == 0 {
		return nil
	}
	return p.monitor.Call(ctx, "qom-set", property{Path: memoryDevice, Name: "requested-size", Value: &size}, nil)
}

// PresentHardware returns the hardware as resizes have left it.
func (p *Process) PresentHardware(ctx context.Context) (Hardware, error) {
	vcpus, err := p.VCPUs(ctx)
	if err != nil {
		return Hardware{}, err
	}
	h := p.Hardware
	h.Cores = nil
	for _, vcpu := range vcpus[1:] {
		h.Cores = append(h.Cores, vcpu.Place.Core)
	}
	h.Plugged, err = p.PluggedMemory(ctx)
	return h, err
}
