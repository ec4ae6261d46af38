package qemu

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/internal/kernel"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

var (
	withKVM    = Host{CPUFlags: []string{"vmx", "avx2", "avx512f"}}
	withoutKVM = Host{NoKVM: "no device", CPUFlags: []string{"avx2"}}
	stock      = kernel.Info{Name: "debian"}
	tuned      = kernel.Info{Name: "tuned", HotAddsUnderEmulation: true}
)

func machine() runnerapi.Machine {
	return runnerapi.Machine{
		Min: runnerapi.Size{CPU: 250, Memory: 512 * units.MiB}, Max: runnerapi.Size{CPU: 3500, Memory: 2 * units.GiB},
		Accelerate: true, CPUScaling: runnerapi.Hotplug, MovablePercent: 401,
	}
}

func wantParts(t *testing.T, text string, present, absent []string) {
	t.Helper()
	for _, part := range present {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from: %s", part, text)
		}
	}
	for _, part := range absent {
		if strings.Contains(text, part) {
			t.Errorf("%q should not be in: %s", part, text)
		}
	}
}

func TestDesignCPUs(t *testing.T) {
	const (
		emulated = "the CPU is emulated, which is slow: no device"
		sysfs    = "vCPUs are scaled through sysfs: the debian kernel cannot hot-add them under emulation"
	)
	for _, c := range []struct {
		name        string
		host        Host
		kernel      kernel.Info
		accelerate  bool
		scaling     runnerapi.CPUScaling
		accelerator string
		cores       []int
		unplugs     bool
		notes       []string
	}{
		{"KVM", withKVM, stock, true, runnerapi.Hotplug, "kvm", []int{1}, true, nil},
		{"KVM and sysfs", withKVM, stock, true, runnerapi.Sysfs, "kvm", []int{1, 2, 3}, false, nil},
		{"KVM not wanted", withKVM, tuned, false, runnerapi.Hotplug, "tcg", []int{1}, false, nil},
		{"no KVM", withoutKVM, tuned, true, runnerapi.Hotplug, "tcg", []int{1}, false, []string{emulated}},
		{"no KVM, stock kernel", withoutKVM, stock, true, runnerapi.Hotplug, "tcg", []int{1, 2, 3}, false, []string{emulated, sysfs}},
		{"all as asked", withoutKVM, stock, false, runnerapi.Sysfs, "tcg", []int{1, 2, 3}, false, nil},
	} {
		m := machine()
		m.Accelerate, m.CPUScaling = c.accelerate, c.scaling
		h, notes := Design(m, 1500, c.host, c.kernel)
		if h.Accelerator != c.accelerator || !slices.Equal(h.Cores, c.cores) || h.CanUnplugCPUs() != c.unplugs || !slices.Equal(notes, c.notes) {
			t.Errorf("%s: got %+v with notes %q", c.name, h, notes)
		}
	}
}

func TestDesignLeavesRoomForWholeMemoryBlocks(t *testing.T) {
	for _, c := range []struct{ minMiB, maxMiB, regionMiB units.Bytes }{
		{512, 512, 0}, {512, 2048, 1536}, {512, 520, 128}, {65536, 66560, 2048},
	} {
		m := machine()
		m.Min.Memory, m.Max.Memory = c.minMiB*units.MiB, c.maxMiB*units.MiB
		if h, _ := Design(m, 1000, withKVM, stock); h.BootMemory != m.Min.Memory || h.HotplugRegion != c.regionMiB*units.MiB {
			t.Errorf("%+v: boots with %s and room for %s", c, h.BootMemory, h.HotplugRegion)
		}
	}
}

func TestCmdline(t *testing.T) {
	m := machine()
	h, _ := Design(m, 2000, withKVM, stock)
	wantParts(t, Cmdline(h, m, 2), []string{"panic=-1", "auto_movable_ratio=401"}, []string{"mitigations=off", "tsc=", "maxcpus"})

	m.KernelArgs = "mitigations=auto loglevel=7"
	h, _ = Design(m, 2000, withoutKVM, stock)
	line := Cmdline(h, m, 2)
	wantParts(t, line, []string{" mitigations=off "}, nil)
	if !strings.HasSuffix(line, " mitigations=auto loglevel=7") {
		t.Errorf("the user's arguments must come last, to win: %s", line)
	}
}

func TestAnEmulatedKernelBootsOnOneVCPU(t *testing.T) {
	for _, c := range []struct {
		name    string
		host    Host
		scaling runnerapi.CPUScaling
		want    string
	}{
		{"KVM, sysfs", withKVM, runnerapi.Sysfs, " maxcpus=2 "},
		{"emulated, sysfs", withoutKVM, runnerapi.Sysfs, " maxcpus=1 "},
		{"emulated, hot-added", withoutKVM, runnerapi.Hotplug, " maxcpus=1 "},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := machine()
			m.CPUScaling = c.scaling
			h, _ := Design(m, 2000, c.host, tuned)
			wantParts(t, Cmdline(h, m, 2)+" ", []string{c.want}, nil)
		})
	}
}

// commandLine shows each inherited file by its name, in place of the number that QEMU is given.
func commandLine(t *testing.T, h Hardware, boot bool) string {
	t.Helper()
	names := map[*os.File]string{}
	file := func(name string) *os.File {
		f := new(os.File)
		names[f] = name
		return f
	}
	h.MACs = []string{"02:00:00:00:00:01", "02:00:00:00:00:02"}
	cfg := Config{Name: "a,b", Hardware: h, Base: file("BASE"), Overlay: file("OVERLAY"), Taps: []*os.File{file("NAT"), file("EXTRA")}}
	if boot {
		cfg.Boot = &Boot{Kernel: file("KERNEL"), Initramfs: file("INITRAMFS"), Cmdline: "x=100%"}
	}
	c := buildCommand(cfg, channels{monitor: file("MONITOR"), agent: file("AGENT"), console: file("CONSOLE")})
	return regexp.MustCompile(`fd[=/][0-9]+`).ReplaceAllStringFunc(strings.Join(c.args, " "), func(ref string) string {
		fd, _ := strconv.Atoi(ref[3:])
		return ref[:3] + names[c.files[fd-3]]
	})
}

func TestCommandToBootUnderKVM(t *testing.T) {
	h, _ := Design(machine(), 2000, withKVM, stock)
	wantParts(t, commandLine(t, h, true), []string{
		"-name guest=a,,b,", "-sandbox on,", "-machine pc-q35-7.2,", "-accel kvm ", ",avx2=on,enforce=on ",
		"-smp 1,maxcpus=4,", "id=cpu1,socket-id=0,core-id=1,", "-m size=536870912B,maxmem=2147483648B", "requested-size=0 ",
		"id=monitor,fd=MONITOR", "id=console,fd=CONSOLE", "id=agent,fd=AGENT", "fd=BASE,set=1", "fd=OVERLAY,set=2",
		`"read-only":true,"backing":null`, "id=net0,fd=NAT", "id=net1,fd=EXTRA", "netdev=net1,mac=02:00:00:00:00:02",
		"-kernel /proc/self/fd/KERNEL -initrd /proc/self/fd/INITRAMFS -append x=100%",
	}, []string{"avx512", "bmi1", "cpu2", "-incoming", "%!"})
}

func TestCommandToReceiveAResizedVMUnderTCG(t *testing.T) {
	h, _ := Design(machine(), 1000, withoutKVM, tuned)
	h.Cores, h.Plugged = []int{1, 3}, units.GiB
	wantParts(t, commandLine(t, h, false),
		[]string{"-accel tcg,thread=multi", "id=cpu1,", "id=cpu3,socket-id=0,core-id=3,", "requested-size=1073741824 ", "-incoming defer -S"},
		[]string{"avx2", "enforce", "cpu2", "-kernel"})
}

func TestCommandForFixedMemory(t *testing.T) {
	m := machine()
	m.Max.Memory = m.Min.Memory
	h, _ := Design(m, 1000, withKVM, stock)
	wantParts(t, commandLine(t, h, true), []string{"-m size=536870912B,maxmem=536870912B"}, []string{"virtio-mem"})
}
