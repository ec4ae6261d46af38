package command

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// plan returns what bellows run would make of its arguments and its standard input.
func plan(t *testing.T, args, stdin string) (vms []*v1.VirtualMachine, warnings string, err error) {
	t.Helper()
	var o runOptions
	var stderr strings.Builder
	cmd := &cobra.Command{}
	o.register(cmd)
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetErr(&stderr)
	if err := cmd.ParseFlags(strings.Fields(args)); err != nil {
		t.Fatal(err)
	}
	vms, err = o.vms(cmd, cmd.Flags().Args())
	return vms, stderr.String(), err
}

func vmManifest(name, spec string) string {
	return "---\n{apiVersion: vm.neon.tech/v1, kind: VirtualMachine, metadata: {name: " + name + "}, spec: {" + spec +
		"}}\n"
}

const leastSpec = "guest: {rootDisk: {image: pg}}"

func TestRunFromFlags(t *testing.T) {
	t.Setenv("PASSED_ON", "yes")
	vms, _, err := plan(t, "--cpus 1:4 --memory 512Mi:4Gi --disk-size 8Gi -p 5432 -p 0:5432 --restart on-failure "+
		"-e A=b,c=d -e PASSED_ON -e NOT_SET_ANYWHERE --entrypoint sh postgres:17 -- -c true", "")
	if err != nil {
		t.Fatal(err)
	}
	want := v1.Guest{
		CPUs:           v1.CPUs{Min: 1000, Use: 1000, Max: 4000},
		MemorySlotSize: v1.Quantity(128 * units.MiB), MemorySlots: v1.MemorySlots{Min: 4, Use: 4, Max: 32},
		RootDisk: v1.RootDisk{Image: "postgres:17", Size: v1.Quantity(8 * units.GiB), ImagePullPolicy: "IfNotPresent"},
		Command:  []string{"sh"}, Args: []string{"-c", "true"},
		Env:   []v1.EnvVar{{Name: "A", Value: "b,c=d"}, {Name: "PASSED_ON", Value: "yes"}},
		Ports: []v1.Port{{Port: 5432, Protocol: "TCP"}},
	}
	vm := vms[0]
	if diff := cmp.Diff(want, vm.Spec.Guest); diff != "" || vm.Name != "postgres" || vm.Spec.RestartPolicy != "OnFailure" {
		t.Errorf("VM %q with policy %s (-want +got):\n%s", vm.Name, vm.Spec.RestartPolicy, diff)
	}
}

func TestRunFromManifest(t *testing.T) {
	vms, warnings, err := plan(t, "-f - --name other -p 15432:5432 -p 9000/udp",
		vmManifest("db", `schedulerName: autoscale-scheduler,
		guest: {rootDisk: {image: pg},
		  ports: [{port: 5432}, {name: a, port: 53}, {name: b, port: 53}, {port: 5432, protocol: UDP}]}`))
	if err != nil {
		t.Fatal(err)
	}
	vm := vms[0]
	const want = "[127.0.0.1:15432->5432/tcp 127.0.0.1:9000->9000/udp 127.0.0.1:53->53/tcp 127.0.0.1:5432->5432/udp]"
	if got := fmt.Sprint(vm.Spec.Network.Publish); got != want || vm.Name != "other" {
		t.Errorf("VM %q publishes %s", vm.Name, got)
	}
	if ports := vm.Spec.Guest.Ports; len(ports) != 5 || ports[4] != (v1.Port{Port: 9000, Protocol: "UDP"}) {
		t.Errorf("the guest's ports are %v", ports)
	}
	if warnings != "warning: VirtualMachine/db: spec.schedulerName has no effect: on one host there is no pod\n" {
		t.Errorf("warnings: %s", warnings)
	}
}

func TestRunRefuses(t *testing.T) {
	for _, c := range []struct {
		args, stdin, want string
		usage             bool
	}{
		{"", "", "specify an image, or a manifest", true},
		{"-f - pg", "", "not both", true},
		{"-f - --cpus 1", "", "--cpus cannot be used with -f", true},
		{"--restart often pg", "", "--restart often: use Always", true},
		{"-p http pg", "", "--publish http: expected", true},
		{"-e A=\xff pg", "", "is not UTF-8", true},
		{"-f - -p 80", vmManifest("a", leastSpec) + vmManifest("b", leastSpec), "one VM, and this has 2", true},
		{"--name ../db pg", "", "metadata.name: Invalid value", false},
		{"-f -", "", "contains no VirtualMachine", false},
		{"-f -", vmManifest("db", ""),
			"standard input is not valid:\n  VirtualMachine/db: spec.guest.rootDisk.image: Required", false},
		{"-f -", vmManifest("db", leastSpec+", initScript: a"), "spec.initScript: Forbidden", false},
	} {
		_, _, err := plan(t, c.args, c.stdin)
		exit, _ := errors.AsType[exitError](err)
		if err == nil || !strings.Contains(err.Error(), c.want) || (exit.code == 2) != c.usage {
			t.Errorf("run %s: got %v (code %d), want %q", c.args, err, exit.code, c.want)
		}
	}
}
