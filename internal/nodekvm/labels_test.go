package nodekvm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestLabels(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*runnerapi.HostCPU)
		want  string
	}{
		"valid": {func(*runnerapi.HostCPU) {},
			"map[cpu-feature.vm.neon.tech/sse4.1:true cpu-model.vm.neon.tech/Opteron_G3-v1:true vm.neon.tech/address-bits:48 " +
				"vm.neon.tech/cpu-vendor:AuthenticAMD vm.neon.tech/kvm:true vm.neon.tech/tsc-khz:2500000 " +
				"vm.neon.tech/tsc-scaling:true] <nil>"},
		"padded vendor":   {func(c *runnerapi.HostCPU) { c.Vendor = "  Shanghai  " }, "cpu-vendor:Shanghai "},
		"no vendor":       {func(c *runnerapi.HostCPU) { c.Vendor = "" }, "no CPU vendor"},
		"slash in a name": {func(c *runnerapi.HostCPU) { c.Models = []string{"a/b"} }, `a/b=true" is not a valid label`},
		"empty name":      {func(c *runnerapi.HostCPU) { c.Features = []string{""} }, "not a valid label"},
		"long name": {func(c *runnerapi.HostCPU) {
			c.Features = []string{strings.Repeat("x", 64)}
		}, "not a valid label"},
		"negative rate": {func(c *runnerapi.HostCPU) { c.TSCKHz = -1 }, `tsc-khz=-1" is not a valid label`},
	} {
		cpu := runnerapi.HostCPU{
			Vendor: "AuthenticAMD", Models: []string{"Opteron_G3-v1"}, Features: []string{"sse4.1"}, TSCKHz: 2500000,
			ScalesTSC: true, AddressBits: 48,
		}
		c.spoil(&cpu)
		labels, err := Labels(cpu)
		if got := fmt.Sprint(labels, err); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
		for key := range labels {
			if !IsLabel(key) {
				t.Errorf("%s would never be removed", key)
			}
		}
	}
}
