package store

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func vmNamed(name string, mountPaths ...string) *v1.VirtualMachine {
	vm := &v1.VirtualMachine{}
	vm.Name = name
	for _, path := range mountPaths {
		vm.Spec.Disks = append(vm.Spec.Disks, v1.Disk{MountPath: path})
	}
	return vm
}

func TestOnlyAVolumeThatNothingCoversGetsADisk(t *testing.T) {
	var got []string
	for _, d := range ImageVolumeDisks(vmNamed("db", "/above/", "/at", "/holds/disk"),
		[]string{"/above/a", "/at", "/atlas", "/atlas/nested", "/holds"}) {
		got = append(got, d.MountPath)
	}
	if fmt.Sprint(got) != "[/atlas /holds]" {
		t.Errorf("got %q", got)
	}
}

func TestTheNamesOfVolumes(t *testing.T) {
	name := func(vm, path string) string {
		return ImageVolumeDisks(vmNamed(vm), []string{path})[0].PersistentVolumeClaim.ClaimName
	}
	// A later release must find the same volume.
	if got := name("db", "/var/lib/postgresql/data"); got != "db-data-7e894b59" {
		t.Errorf("got %s", got)
	}
	if name("a-b", "/c") == name("a", "/b-c") {
		t.Error("two VMs share a volume")
	}
	for _, odd := range []string{name(strings.Repeat("n", 253), "/data"), name("a.b", "/Données_/é")} {
		_, err := NamedVolume("", odd)
		if err != nil {
			t.Error(err)
		}
	}
}

func TestAVolumeWithTheLongestNameIsRemoved(t *testing.T) {
	v, err := NamedVolume(t.TempDir(), strings.Repeat("n", 253))
	if err == nil {
		err = v.Ensure(0)
	}
	if err == nil {
		err = v.Remove()
	}
	if err != nil {
		t.Error(err)
	}
}
