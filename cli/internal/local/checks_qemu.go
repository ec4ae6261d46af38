package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/internal/kvm"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// qemuProbe is what the runner has found by starting QEMU as it would for a VM.
type qemuProbe struct{ runnerapi.Host }

func (p *qemuProbe) checkQEMU(ctx context.Context) backend.Finding {
	const fix = "apt install qemu-system-x86, or set BELLOWS_QEMU to a QEMU 7.2 or later that every user may run"
	qemu, err := findQEMU()
	if err != nil {
		return backend.Fail(err, fix)
	}
	err = p.run(ctx, qemu)
	if err != nil {
		return backend.Fail(fmt.Sprintf("bellows-runner could not try %s: %v", qemu, err),
			"install all of Bellows's programs from one release")
	}
	if p.NoQEMU != "" {
		return backend.Fail(fmt.Sprintf("%s cannot make a sandboxed machine with virtio-mem: %s", qemu, p.NoQEMU), fix)
	}
	return backend.Pass("QEMU %s, with virtio-mem and its sandbox", p.QEMUVersion)
}

func (p *qemuProbe) run(ctx context.Context, qemu string) error {
	runner, err := sibling("bellows-runner")
	if err != nil {
		return err
	}
	out, err := exec.CommandContext(ctx, runner, "-probe", "-qemu", qemu).Output()
	if err != nil {
		return err
	}
	return json.Unmarshal(out, &p.Host)
}

func (p *qemuProbe) checkKVM(context.Context) backend.Finding {
	if p.CPU != nil {
		return backend.Pass("QEMU starts with KVM, and VMs get the CPU model %s", p.CPU.Models[0])
	}
	fix := "modprobe kvm_intel or kvm_amd, give its device to the group kvm with mode 660, and stop any other hypervisor"
	switch err := kvm.Probe(kvm.HostFlags()); {
	case errors.Is(err, kvm.ErrNoCPUSupport):
		fix = "turn on virtualization in the firmware or, in a cloud, use a metal machine or one with nested virtualization"
	case errors.Is(err, fs.ErrPermission):
		fix = "usermod -aG kvm $USER, and log in again"
	}
	return backend.Fail("VMs will be emulated, which is many times slower and does not confine them: "+p.NoKVM, fix)
}

func (p *qemuProbe) checkVhostNet(context.Context) backend.Finding {
	if p.NoVhostNet != "" {
		return backend.Fail("a VM's network will be slower: "+p.NoVhostNet,
			"modprobe vhost_net; chgrp kvm /dev/vhost-net; chmod 660 /dev/vhost-net; and be in the group kvm")
	}
	return backend.Pass("the kernel carries a VM's packets")
}
