package bare

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestCopyHardware(t *testing.T) {
	guestSees := strings.Fields(`-machine q35 -accel tcg -cpu qemu64,aes=on -smp 1,maxcpus=4 -m 512M
		-object memory-backend-ram,id=ram -device virtio-mem-pci,id=mem,memdev=ram
		-device virtserialport,chardev=agent -device virtio-blk-pci,drive=root,num-queues=1
		-device virtio-net-pci,netdev=net0 -device virtio-net-pci,netdev=net1 -device virtio-balloon-pci`)
	hostOnly := strings.Fields("qemu -nodefaults -sandbox on -netdev tap,id=net0,fd=8 -kernel vmlinux -no-reboot")

	got, err := CopyHardware(slices.Concat(hostOnly, guestSees, []string{"-append", "quiet panic=-1"}))
	if err != nil {
		t.Fatal(err)
	}
	want := Hardware{
		args: guestSees, cmdline: "quiet panic=-1", emulated: true, cpuDriver: "qemu64-x86_64-cpu",
		port: "agent", disk: "root", memory: "mem", nics: []string{"net0", "net1"},
	}
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(Hardware{})); diff != "" {
		t.Error(diff)
	}
	if _, err := CopyHardware(hostOnly); err == nil {
		t.Error("a machine with no devices was accepted")
	}
}
