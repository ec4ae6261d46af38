package backend

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestAListIsTurnedIntoItsChanges(t *testing.T) {
	known := Cache{}
	for _, step := range [][2]string{
		{"x/a/Pending y/a/Running", "x/a gone=false, y/a gone=false, "},
		{"x/a/Pending y/a/Running", ""},
		{"x/a/Running", "x/a gone=false, y/a gone=true, "},
		{"", "x/a gone=true, "},
	} {
		var vms []v1.VirtualMachine
		for _, word := range strings.Fields(step[0]) {
			parts, vm := strings.Split(word, "/"), v1.VirtualMachine{}
			vm.Namespace, vm.Name, vm.Status.Phase = parts[0], parts[1], v1.Phase(parts[2])
			vms = append(vms, vm)
		}
		got := ""
		for _, c := range known.Replace(vms) {
			got += fmt.Sprintf("%s/%s gone=%t, ", c.VM.Namespace, c.VM.Name, c.Gone)
		}
		if got != step[1] || len(known) != len(vms) {
			t.Errorf("%q gives %q and leaves %d VMs, want %q", step[0], got, len(known), step[1])
		}
	}
}
