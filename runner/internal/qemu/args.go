package qemu

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Names inside QEMU.
const (
	cpuModel     = "qemu64"
	cpuDriver    = cpuModel + "-x86_64-cpu"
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

func buildCommand(cfg Config, ch channels) *command {
	c := &command{args: []string{"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"}}
	c.add("-name", "guest=%s,debug-threads=on", strings.ReplaceAll(cfg.Name, ",", ",,"))
	c.add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny")
	c.add("-machine", "%s,sata=off,smbus=off,usb=off,vmport=off,smm=off,memory-backend=%s", cfg.Hardware.MachineType, bootRAM)
	c.cpus(cfg.Hardware)
	c.memory(cfg.Hardware)
	c.channels(ch)
	c.rootDisk(cfg.Base, cfg.Overlay)
	c.drives(cfg.Hardware.Drives, cfg.Drives)
	c.network(cfg.Hardware.MACs, cfg.Taps)
	if cfg.Boot == nil {
		c.args = append(c.args, "-incoming", "defer", "-S")
	} else {
		c.add("-kernel", "/proc/self/fd/%d", c.inherit(cfg.Boot.Kernel))
		c.add("-initrd", "/proc/self/fd/%d", c.inherit(cfg.Boot.Initramfs))
		c.add("-append", "%s", cfg.Boot.Cmdline)
	}
	return c
}

func (c *command) cpus(h Hardware) {
	model := cpuModel + ",svm=off"
	for _, feature := range h.CPUFeatures {
		model += "," + feature + "=on"
	}
	if h.Accelerator == KVM {
		c.add("-accel", "kvm")
		// A target that lacks a feature must refuse the VM, not run it without.
		model += ",enforce=on"
	} else {
		c.add("-accel", "tcg,thread=multi")
	}
	c.add("-cpu", "%s", model)
	// Every other vCPU is a device, whether it was there at boot or was added later.
	c.add("-smp", "1,maxcpus=%d,sockets=1,cores=%[1]d,threads=1", h.MaxVCPUs)
	for _, core := range h.Cores {
		c.add("-device", "%s,id=%s,socket-id=0,core-id=%d,thread-id=0", cpuDriver, cpuID(core), core)
	}
}

func cpuID(core int) string { return fmt.Sprintf("cpu%d", core) }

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
		c.add("-device", "virtio-mem-pci,id=%s,addr=%x,memdev=hotplug-ram,block-size=8M,requested-size=%d", memoryDevice, slotMemory, h.Plugged)
	}
	if h.ReportsFreePages {
		c.add("-device", "virtio-balloon-pci,addr=%x,disable-legacy=on,free-page-reporting=on", slotBalloon)
	}
}

func (c *command) channels(ch channels) {
	c.add("-chardev", "socket,id=monitor,fd=%d", c.inherit(ch.monitor))
	c.add("-mon", "chardev=monitor,mode=control")
	c.add("-chardev", "socket,id=console,fd=%d", c.inherit(ch.console))
	c.add("-serial", "chardev:console")
	c.add("-chardev", "socket,id=agent,fd=%d", c.inherit(ch.agent))
	c.add("-device", "virtio-serial-pci,addr=%x,disable-legacy=on,max_ports=2", slotSerial)
	c.add("-device", "virtserialport,chardev=agent,name=%s", guestapi.PortName)
}

func (c *command) rootDisk(base, overlay *os.File) {
	c.add("-add-fd", "fd=%d,set=1", c.inherit(base))
	c.add("-add-fd", "fd=%d,set=2", c.inherit(overlay))
	// Only JSON can say "no backing file", whatever the image's header names.
	c.add("-blockdev", `{"driver":"qcow2","node-name":"base","read-only":true,"backing":null,"file":{"driver":"file","filename":"/dev/fdset/1"}}`)
	c.add("-blockdev", "driver=qcow2,node-name=%s,backing=base,discard=unmap,file.driver=file,file.filename=/dev/fdset/2", RootDisk)
	// Full storage pauses the guest. Given the error, Linux would drop the write and keep its
	// page as if written, and a database that recovered from that cache would lose commits.
	c.add("-device", "virtio-blk-pci,addr=%x,disable-legacy=on,drive=%s,serial=%s,num-queues=1,werror=enospc", slotRootDisk, RootDisk, guestapi.RootDiskSerial)
}

func (c *command) network(macs []string, taps []*os.File) {
	for i, mac := range macs {
		c.add("-netdev", "tap,id=net%d,fd=%d", i, c.inherit(taps[i]))
		c.add("-device", "virtio-net-pci,addr=%x,disable-legacy=on,netdev=net%d,mac=%s,romfile=", slotFirstNIC+i, i, mac)
	}
}

// Cmdline returns the kernel's command line for a VM that is to start with so many vCPUs.
func Cmdline(h Hardware, m runnerapi.Machine, vcpus int) string {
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
	if online, plugged := h.OnlineAtBoot(vcpus), 1+len(h.Cores); online < plugged {
		args = append(args, fmt.Sprintf("maxcpus=%d", online))
	}
	if h.Accelerator == TCG {
		// An emulated CPU does not speculate, its time-stamp counter is the host's, and
		// calibrating a delay loop on it takes a second for each vCPU.
		args = append(args, "mitigations=off", "tsc=reliable", "lpj=10000000")
	}
	return strings.Join(slices.DeleteFunc(append(args, m.KernelArgs), func(s string) bool { return s == "" }), " ")
}
