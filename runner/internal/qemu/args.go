package qemu

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/bellows-vm/bellows/internal/kernel"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Names inside QEMU.
const (
	ioThread     = "io"
	memoryDevice = "hotplug-memory"
	bootRAM      = "boot-ram"
	// RootDisk is the root disk's, as Drive.Serial is that of any other.
	RootDisk = "root"
)

// PCI slots are fixed, so that leaving one device out does not move the others.
const (
	slotSerial = 1 + iota
	slotRootDisk
	slotMemory
	slotBalloon
	slotFirstNIC   = 8
	slotFirstDrive = 12
)

// command is a command line and the files that it inherits. QEMU opens no path of the VM's,
// so it needs no access to any, and no name has to survive its option parser.
type command struct {
	args  []string
	files []*os.File
}

func (c *command) add(option, format string, values ...any) {
	c.args = append(c.args, option, fmt.Sprintf(format, values...))
}

// inherit returns the number that f has in QEMU.
func (c *command) inherit(f *os.File) int {
	c.files = append(c.files, f)
	return 2 + len(c.files)
}

// channels are QEMU's ends of its connections to the runner.
type channels struct{ monitor, agent, console *os.File }

// backends are what the host does for the devices. The guest cannot tell, so they may change when it moves.
type backends struct {
	// vhost has a descriptor for each of the taps', or is nil.
	vhost [][]*os.File
	// nativeAIO is whether disks that bypass the host's cache can use Linux's AIO.
	nativeAIO bool
}

func buildCommand(cfg Config, ch channels, b backends) *command {
	c := &command{args: []string{"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"}}
	name := strings.ReplaceAll(cfg.Name, ",", ",,")
	if cfg.debugThreads {
		name += ",debug-threads=on"
	}
	c.add("-name", "guest=%s", name)
	c.add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny")
	c.add("-machine", "%s,sata=off,smbus=off,usb=off,vmport=off,smm=off,memory-backend=%s",
		cfg.Hardware.MachineType, bootRAM)
	c.cpus(cfg.Hardware)
	c.memory(cfg.Hardware)
	c.channels(ch)
	if cfg.Overlay != nil {
		c.disks(cfg, b.nativeAIO)
	}
	c.network(cfg.Hardware, cfg.Taps, b.vhost)
	if cfg.Boot == nil {
		c.args = append(c.args, "-incoming", "defer", "-S")
	} else {
		c.add("-kernel", "/proc/self/fd/%d", c.inherit(cfg.Boot.Kernel))
		c.add("-initrd", "/proc/self/fd/%d", c.inherit(cfg.Boot.Initramfs))
		c.add("-append", "%s", cfg.Boot.Cmdline)
	}
	return c
}

func (c *command) memory(h Hardware) {
	c.add("-m", "size=%dB,maxmem=%dB", h.BootMemory, h.BootMemory+h.HotplugRegion)
	boot := func() { c.add("-object", "memory-backend-ram,id=%s,size=%d", bootRAM, h.BootMemory) }
	// The larger block comes first. Under emulation QEMU 10 takes every block to start where
	// the first does, and aborts in a migration if one would not fit there.
	if h.HotplugRegion <= h.BootMemory {
		boot()
	} else {
		defer boot()
	}
	if h.HotplugRegion > 0 {
		c.add("-object", "memory-backend-ram,id=hotplug-ram,size=%d,reserve=off", h.HotplugRegion)
		options := ""
		if h.UnpluggedInaccessible != "" {
			options += ",unplugged-inaccessible=" + h.UnpluggedInaccessible
		}
		if h.DynamicMemslots {
			options += ",dynamic-memslots=on"
		}
		c.add("-device", "virtio-mem-pci,id=%s,addr=%x,memdev=hotplug-ram,block-size=8M%s,requested-size=%d",
			memoryDevice, slotMemory, options, h.Plugged)
	}
	if h.ReportsFreePages {
		c.add("-device", "virtio-balloon-pci,addr=%x,disable-legacy=on,free-page-reporting=on", slotBalloon)
	}
}

func (c *command) channels(ch channels) {
	c.add("-chardev", "socket,id=monitor,fd=%d", c.inherit(ch.monitor))
	c.add("-qmp", "chardev:monitor")
	c.add("-chardev", "socket,id=console,fd=%d", c.inherit(ch.console))
	c.add("-serial", "chardev:console")
	c.add("-chardev", "socket,id=agent,fd=%d", c.inherit(ch.agent))
	c.add("-device", "virtio-serial-pci,addr=%x,disable-legacy=on,max_ports=2", slotSerial)
	c.add("-device", "virtserialport,chardev=agent,name=%s", guestapi.PortName)
}

// Cmdline returns the kernel's command line for a VM that is to start with so many vCPUs.
func Cmdline(h Hardware, m runnerapi.Machine, k kernel.Info, vcpus int) string {
	args := []string{
		"console=ttyS0", "quiet",
		// With -no-reboot, a panic ends QEMU at once.
		"panic=-1",
		"memhp_default_state=online",
		"memory_hotplug.online_policy=auto-movable",
		fmt.Sprintf("memory_hotplug.auto_movable_ratio=%d", m.MovablePercent),
		// Otherwise the kernel clears every page that it unplugs, which takes seconds.
		"init_on_alloc=0",
		// On a busy host the kernel's test of its timer fails, and it panics.
		"no_timer_check",
		// Or a kernel that starts on one vCPU rewrites its code for that, and again for the second.
		"noreplace-smp",
		// No device needs the 64 MiB of bounce buffers, and the self-tests take half a second.
		"swiotlb=noforce", "cryptomgr.notests",
	}
	args = append(args, hashTables(m)...)
	if online, plugged := h.OnlineAtBoot(vcpus), 1+len(h.Cores); online < plugged {
		args = append(args, fmt.Sprintf("maxcpus=%d", online))
	}
	if h.Accelerator == KVM && k.Name != kernel.Tuned {
		// Whether stolen time counts as a task's own depends on how a kernel was built. This settles it.
		args = append(args, guestapi.StealInUsageArg)
	}
	if h.Accelerator == TCG {
		// An emulated CPU does not speculate, its time-stamp counter is the host's, and
		// calibrating a delay loop on it takes a second for each vCPU.
		args = append(args, "mitigations=off", "tsc=reliable", "lpj=10000000")
	}
	return strings.Join(slices.DeleteFunc(append(args, m.KernelArgs), func(s string) bool { return s == "" }), " ")
}

// hashTables sizes the kernel's tables of names, inodes and sockets as it would for the memory
// that the VM can grow to. They take 0.2% of that out of the boot memory, which bounds them.
func hashTables(m runnerapi.Machine) []string {
	if m.Max.Memory == m.Min.Memory {
		return nil
	}
	// The kernel rounds up to a power of two.
	memory := min(m.Max.Memory, 8*m.Min.Memory)
	return []string{
		fmt.Sprintf("dhash_entries=%d", memory/(8*units.KiB)), fmt.Sprintf("ihash_entries=%d", memory/(16*units.KiB)),
		fmt.Sprintf("thash_entries=%d", min(memory/(128*units.KiB), 1<<19)), fmt.Sprintf("uhash_entries=%d",
			min(max(memory/(2*units.MiB), 256), 1<<16)),
	}
}
