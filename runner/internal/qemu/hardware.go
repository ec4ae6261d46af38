// Package qemu starts one QEMU and gives its monitor's commands Go types.
package qemu

import (
	"fmt"

	"github.com/bellows-vm/bellows/internal/kernel"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// The accelerators.
const (
	KVM = "kvm"
	TCG = "tcg"
)

// machineType is versioned so that a newer QEMU builds the same machine, and can receive it.
const machineType = "pc-q35-7.2"

// Hardware is the machine as its guest sees it. A migration's source sends it to the
// target, so it is part of the protocol between runners: a new device needs a new field,
// whose zero value leaves the device out.
type Hardware struct {
	MachineType string `json:"machineType"`
	Accelerator string `json:"accelerator"`
	// CPUFeatures are added to QEMU's baseline CPU, which every host can run.
	CPUFeatures []string `json:"cpuFeatures"`
	// Hotplug adds vCPUs as they are needed. Otherwise all are there from the start.
	Hotplug  bool `json:"hotplug"`
	MaxVCPUs int  `json:"maxVCPUs"`
	// Cores lists the vCPUs that are plugged, apart from number 0, which always is.
	Cores []int `json:"cores"`

	BootMemory units.Bytes `json:"bootMemory"`
	// HotplugRegion is the room for memory beyond BootMemory, and Plugged is how much is there.
	HotplugRegion units.Bytes `json:"hotplugRegion"`
	Plugged       units.Bytes `json:"plugged"`
	// ReportsFreePages adds a balloon device, through which the guest gives free memory back.
	ReportsFreePages bool `json:"reportsFreePages,omitempty"`

	DiskSize units.Bytes `json:"diskSize"`
	Drives   []Drive     `json:"drives,omitempty"`
	// MACs has an address for each network interface.
	MACs []string `json:"macs"`
}

// Design chooses the hardware for a VM that boots with so much CPU. The notes say where it
// differs from what was asked for. Memory above the minimum is plugged after boot, because
// what a machine boots with can never be taken away.
func Design(m runnerapi.Machine, cpu units.MilliCPU, host Host, k kernel.Info) (h Hardware, notes []string) {
	h = Hardware{
		MachineType:      machineType,
		Accelerator:      TCG,
		CPUFeatures:      emulatedFeatures,
		Hotplug:          m.CPUScaling == runnerapi.Hotplug,
		MaxVCPUs:         m.Max.CPU.VCPUs(),
		BootMemory:       m.Min.Memory,
		HotplugRegion:    (m.Max.Memory - m.Min.Memory).RoundUp(linuxMemoryBlock(m.Min.Memory)),
		ReportsFreePages: true,
	}
	if m.Accelerate && host.NoKVM == "" {
		h.Accelerator, h.CPUFeatures = KVM, host.features()
	} else if m.Accelerate {
		notes = append(notes, "the CPU is emulated, which is slow: "+host.NoKVM)
	}
	if h.Hotplug && h.Accelerator == TCG && !k.HotAddsUnderEmulation {
		h.Hotplug = false
		notes = append(notes, fmt.Sprintf("vCPUs are scaled through sysfs: the %s kernel cannot hot-add them under emulation", k.Name))
	}
	plugged := h.MaxVCPUs
	if h.Hotplug {
		plugged = cpu.VCPUs()
	}
	for core := 1; core < plugged; core++ {
		h.Cores = append(h.Cores, core)
	}
	return h, notes
}

// linuxMemoryBlock is the largest block in which Linux on x86 may add memory. It cannot use
// a region's last block unless the whole of that is inside the region.
func linuxMemoryBlock(boot units.Bytes) units.Bytes {
	if boot >= 60*units.GiB {
		return 2 * units.GiB
	}
	return 128 * units.MiB
}

// OnlineAtBoot returns how many of so many vCPUs the kernel may turn on itself. Under emulation
// it is one, and the agent turns on the rest. QEMU 10 can abort if one vCPU reaches for a device
// while another changes the memory map, as the kernel does in its scan of the PCI bus.
func (h Hardware) OnlineAtBoot(vcpus int) int {
	if h.Accelerator == TCG {
		return 1
	}
	return vcpus
}

// CanUnplugCPUs is false under emulation, where QEMU crashes some time after a vCPU is
// deleted. There a vCPU that the guest has turned off stays, for the next time it is needed.
func (h Hardware) CanUnplugCPUs() bool { return h.Hotplug && h.Accelerator == KVM }

// TracksWritesOnce is true under emulation, where a migration may make only one pass over
// memory before the pause. When QEMU starts another pass, it leaves pages that are in a
// vCPU's software TLB writable without note, and the guest arrives with some of them stale.
// That is so in 7.2 and, for all but the first block of memory, in 10.0.
func (h Hardware) TracksWritesOnce() bool { return h.Accelerator == TCG }
