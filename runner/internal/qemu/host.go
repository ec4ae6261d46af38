package qemu

import (
	"slices"
	"syscall"

	"github.com/bellows-vm/bellows/internal/kvm"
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

// Host is what the host offers to a VM.
type Host struct {
	// NoKVM says why KVM cannot be used. It is empty if it can.
	NoKVM    string
	CPUFlags []string
}

// ProbeHost looks at this host.
func ProbeHost() Host {
	h := Host{CPUFlags: kvm.HostFlags()}
	if err := kvm.Probe(h.CPUFlags); err != nil {
		h.NoKVM = err.Error()
	}
	return h
}

// kvmGroups returns the group that an unprivileged QEMU needs to open the device.
func kvmGroups() []uint32 {
	var stat syscall.Stat_t
	if syscall.Stat(kvm.Device, &stat) != nil {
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
