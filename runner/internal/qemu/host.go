package qemu

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// emulatedFeatures make up x86-64-v2, which current distributions need, with AES and a
// source of randomness. Wider vector instructions would be slower to emulate.
var emulatedFeatures = []string{"ssse3", "sse4.1", "sse4.2", "popcnt", "cx16", "lahf-lm", "aes", "pclmulqdq", "rdrand"}

// kvmFeatures are added, as QEMU names them, where the host's /proc/cpuinfo has the flag.
// They are x86-64-v3 and what keeps a guest's mitigations cheap: a level that servers of
// the last ten years share, so that a VM can move between unlike hosts.
var kvmFeatures = []struct{ flag, feature string }{
	{"xsave", "xsave"}, {"avx", "avx"}, {"avx2", "avx2"}, {"bmi1", "bmi1"}, {"bmi2", "bmi2"}, {"f16c", "f16c"},
	{"fma", "fma"}, {"abm", "abm"}, {"movbe", "movbe"}, {"fsgsbase", "fsgsbase"}, {"rdtscp", "rdtscp"},
	{"smep", "smep"}, {"smap", "smap"}, {"pcid", "pcid"}, {"invpcid", "invpcid"},
}

const (
	kvmDevice        = "/dev/kvm"
	kvmGetAPIVersion = 0xae00
	kvmAPIVersion    = 12
)

// Host is what the host offers to a VM.
type Host struct {
	// NoKVM says why KVM cannot be used. It is empty if it can.
	NoKVM    string
	CPUFlags []string
}

// ProbeHost looks at this host.
func ProbeHost() Host {
	var h Host
	if f, err := os.Open("/proc/cpuinfo"); err == nil {
		defer f.Close()
		h.CPUFlags = cpuFlags(f)
	}
	// Some sandboxes have a /dev/kvm that opens, and on which an ordinary guest hangs.
	if !slices.Contains(h.CPUFlags, "vmx") && !slices.Contains(h.CPUFlags, "svm") {
		h.NoKVM = "the host's CPU offers no hardware virtualization (no vmx or svm flag)"
	} else if err := probeKVM(); err != nil {
		h.NoKVM = err.Error()
	}
	return h
}

func cpuFlags(cpuinfo io.Reader) []string {
	for lines := bufio.NewScanner(cpuinfo); lines.Scan(); {
		if name, value, _ := strings.Cut(lines.Text(), ":"); strings.TrimSpace(name) == "flags" {
			return strings.Fields(value)
		}
	}
	return nil
}

func probeKVM() error {
	f, err := os.OpenFile(kvmDevice, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if version, err := unix.IoctlRetInt(int(f.Fd()), kvmGetAPIVersion); err != nil || version != kvmAPIVersion {
		return fmt.Errorf("%s does not speak version %d of KVM's API", kvmDevice, kvmAPIVersion)
	}
	if info, err := f.Stat(); err == nil && os.Geteuid() == 0 && info.Mode()&0o060 != 0o060 {
		return fmt.Errorf("QEMU does not run as root, and %s is not open to its group (chmod g+rw)", kvmDevice)
	}
	return nil
}

// kvmGroups returns the group that an unprivileged QEMU needs to open the device.
func kvmGroups() []uint32 {
	var stat syscall.Stat_t
	if syscall.Stat(kvmDevice, &stat) != nil {
		return nil
	}
	return []uint32{stat.Gid}
}

func (h Host) features() []string {
	features := slices.Clone(emulatedFeatures)
	for _, f := range kvmFeatures {
		if slices.Contains(h.CPUFlags, f.flag) {
			features = append(features, f.feature)
		}
	}
	return features
}
