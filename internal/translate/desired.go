// Package translate maps between the API's objects and the runner protocol, so that a VM
// means the same, and reports the same, on one host as in a cluster.
package translate

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// defaultMovablePercent keeps all hot-plugged memory removable in a VM that grows to nine
// times its minimum. Beyond that the kernel needs some of it for page tables.
const defaultMovablePercent = 801

// Desired returns what a runner is told of a valid VM whose defaults are filled in. The
// overlay, the disks' sources, any grant and any migration are the driver's to add.
func Desired(vm *v1.VirtualMachine) runnerapi.Desired {
	d := runnerapi.Desired{
		Machine:     machine(vm),
		Size:        RunnerSize(vm.OwnSize()),
		Autoscaling: vm.AutoscalingSettings(),
		Revision:    vm.Generation,
		Sleep:       sleepWish(vm.Spec.Sleep),
		IOLimits:    RunnerLimits(vm.Spec.IOLimits),
		Grace:       units.ToMillis(time.Duration(*vm.Spec.TerminationGracePeriodSeconds) * time.Second),
	}
	if squeeze := vm.Squeezed(); squeeze != nil {
		most := RunnerSize(squeeze.Size).Max(d.Machine.Min)
		d.Size = d.Size.Min(most)
		if s := d.Autoscaling; s != nil {
			s.CPU.Max, s.Memory.Max = max(min(s.CPU.Max, most.CPU), s.CPU.Min), max(min(s.Memory.Max, most.Memory), s.Memory.Min)
		}
	}
	return d
}

func machine(vm *v1.VirtualMachine) runnerapi.Machine {
	g := &vm.Spec.Guest
	m := runnerapi.Machine{
		Name:           vm.Name,
		Min:            runnerapi.Size{CPU: g.CPUs.Min.Milli(), Memory: g.Memory(g.MemorySlots.Min)},
		Max:            runnerapi.Size{CPU: g.CPUs.Max.Milli(), Memory: g.Memory(g.MemorySlots.Max)},
		MemoryStep:     g.Memory(1),
		Accelerate:     *vm.Spec.EnableAcceleration,
		CPUScaling:     runnerapi.Hotplug,
		CPUBurst:       vm.Spec.CPUBurst.Milli(),
		RootDiskSize:   units.Bytes(g.RootDisk.Size.Value()),
		MovablePercent: defaultMovablePercent,
		Disks:          disks(&vm.Spec),
		InitScript:     vm.Spec.InitScript,
		Readiness:      probe(g),
		SSH:            *vm.Spec.EnableSSH,
		CountTraffic:   *vm.Spec.EnableNetworkMonitoring,
		Workload: guestapi.Workload{
			Command: g.Command, Args: g.Args, Restart: vm.Spec.RestartPolicy == v1.RestartAlways,
		},
	}
	if vm.Spec.CPUScalingMode == v1.SysfsScaling {
		m.CPUScaling = runnerapi.Sysfs
	}
	if g.AppendKernelCmdline != nil {
		m.KernelArgs = strings.TrimSpace(*g.AppendKernelCmdline)
	}
	// Validation has seen to it that these parse.
	if g.MemhpAutoMovableRatio != nil {
		m.MovablePercent, _ = strconv.Atoi(*g.MemhpAutoMovableRatio)
	}
	if g.Settings != nil {
		m.Sysctls, _ = guestapi.ParseSysctls(strings.Join(g.Settings.Sysctl, "\n"))
		if swap := g.Settings.Swap; swap != nil {
			m.Swap = units.Bytes(swap.Value())
		}
	}
	for _, e := range g.Env {
		m.Workload.Env = append(m.Workload.Env, e.Name+"="+e.Value)
	}
	for _, p := range g.Ports {
		port := runnerapi.Port{Number: uint16(p.Port), UDP: p.Protocol == corev1.ProtocolUDP}
		if !slices.Contains(m.Network.Ports, port) {
			m.Network.Ports = append(m.Network.Ports, port)
		}
	}
	return m
}

// Outgoing returns what the source is told of a valid migration whose defaults are filled in.
func Outgoing(spec *v1.VirtualMachineMigrationSpec, in runnerapi.Incoming, target netip.AddrPort) *runnerapi.Outgoing {
	return &runnerapi.Outgoing{
		ID:           in.ID,
		Secret:       in.Secret,
		Target:       target,
		Timeout:      units.ToMillis(time.Duration(spec.CompletionTimeout) * time.Second),
		Bandwidth:    units.Bytes(spec.MaxBandwidth.Value()),
		FullDisk:     !*spec.Incremental,
		AutoConverge: *spec.AutoConverge,
		PostCopy:     spec.AllowPostCopy,
	}
}
