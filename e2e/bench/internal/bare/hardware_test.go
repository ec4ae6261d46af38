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
	hostOnly := strings.Fields(`qemu -nodefaults -sandbox on -netdev tap,id=net0,fd=8 -netdev tap,id=net1,fd=9
		-blockdev driver=qcow2,node-name=root,backing=base,file.filename=/dev/fdset/2 -kernel vmlinux -no-reboot`)

	got, err := CopyHardware(slices.Concat(hostOnly, guestSees, []string{"-append", "quiet panic=-1"}))
	if err != nil {
		t.Fatal(err)
	}
	want := Hardware{
		args: guestSees, cmdline: "quiet panic=-1", emulated: true, cpuDriver: "qemu64-x86_64-cpu",
		port: "agent", disk: "root", memory: "mem", nics: []nic{{id: "net0", queues: 1}, {id: "net1", queues: 1}},
		overlay: "driver=qcow2,node-name=root,backing=base", base: "base",
	}
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(Hardware{}, nic{})); diff != "" {
		t.Error(diff)
	}
	if _, err := CopyHardware(hostOnly); err == nil {
		t.Error("a machine with no devices was accepted")
	}
}

//nolint:lll // The expected text has long lines.
func TestBackEndsAreTunedAsUnderKVM(t *testing.T) {
	guestSees := strings.Fields(
		`-machine pc-q35-11.1 -accel kvm -cpu EPYC-Rome-v4,kvm-pv-unhalt=on,tsc-frequency=2800000000
		-object iothread,id=io -device virtio-mem-pci,id=mem,memdev=ram -device virtserialport,chardev=agent
		-device virtio-blk-pci,drive=root,iothread=io,num-queues=4 -device virtio-net-pci,netdev=net0,mq=on,vectors=8
		-device virtio-net-pci,netdev=net1 -device virtio-net-pci,netdev=net2,mq=on,vectors=6`)
	h, err := CopyHardware(slices.Concat(strings.Fields(`qemu -append quiet -qmp chardev:monitor
		-blockdev {"driver":"qcow2","node-name":"base","file":{"driver":"file","filename":"/dev/fdset/1"}}
		-blockdev driver=qcow2,node-name=root,backing=base,file.driver=file,file.filename=/dev/fdset/2,cache.direct=on,file.aio=native
		-netdev tap,id=net0,fds=10:11:12,vhost=on,vhostfds=13:14:15
		-netdev tap,id=net1,fd=16,vhost=on,vhostfd=17 -netdev tap,id=net2,fds=18:19`), guestSees))
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(h.args, guestSees) || h.emulated || h.cpuDriver != "EPYC-Rome-v4-x86_64-cpu" {
		t.Errorf("got %+v", h)
	}
	got := h.diskArgs("/a,b", "overlay")
	for _, n := range h.nics {
		got = append(got, n.netdev([]string{"3", "4", "5"}[:n.queues], []string{"6", "7", "8"}[:n.queues]))
	}
	want := strings.Fields(`-blockdev driver=qcow2,node-name=base,read-only=on,file.driver=file,file.filename=/a,,b
		-blockdev driver=qcow2,node-name=root,backing=base,file.driver=file,cache.direct=on,file.aio=native,file.filename=overlay
		tap,id=net0,fds=3:4:5,vhost=on,vhostfds=6:7:8 tap,id=net1,fd=3,vhost=on,vhostfd=6 tap,id=net2,fds=3:4`)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
