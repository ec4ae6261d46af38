package product

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/bellows-vm/bellows/e2e/bench/internal/probe"
	"github.com/bellows-vm/bellows/e2e/bench/internal/subject"
	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	probeProgram = "load-probe"
	probeInGuest = "/tmp/" + probeProgram
)

// scalingManifest has no boost, so that the VM starts with the size that it is given.
const scalingManifest = `apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: %s}
spec:
  autoscaling:
    enabled: %t
    memory: {targetPercent: %d, shrinkAfter: 10m}
    startupBoost: {duration: 0s}
  guest:
    rootDisk: {image: %s}
    cpus: {min: 1, use: 1, max: %d}
    memorySlotSize: %s
    memorySlots: {min: %d, use: %[7]d, max: %d}
`

// runManifest boots a VM of the side's shape that has settings for autoscaling.
func (s Side) runManifest(ctx context.Context, name string, target units.Percent, slot units.Bytes) error {
	manifest := fmt.Appendf(nil, scalingManifest, name, s.Autoscale, target, s.Image, s.MaxVCPUs, slot,
		s.BootMemory/slot, s.MaxMemory/slot)
	_, err := s.feed(ctx, bytes.NewReader(manifest), s.publishing("run", "--filename", "-", "--detach")...)
	return err
}

// Probe boots a VM and, once idle has returned, has it follow the load that r asks for.
// Only the resource under load may grow.
func (s Side) Probe(
	ctx context.Context, r probe.Request, idle func(context.Context, subject.VM) error,
) (result probe.Result, err error) {
	s.BootMemory, s.MaxVCPUs = r.Boot, 1
	if r.Load == probe.Spin {
		s.MaxVCPUs, s.MaxMemory = subject.MaxVCPUs, r.Boot
	}
	// Autoscaling is off at first, so that the work of starting moves nothing. A VM that grew
	// for it would be judged by other rules for a while after it had shrunk again.
	s.Autoscale = false
	name := newName()
	if err := s.runManifest(ctx, name, r.Target, r.Slot); err != nil {
		return result, err
	}
	v, err := s.adopt(ctx, name)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, v.Close()) }()
	if err := v.installProbe(ctx); err != nil {
		return result, err
	}
	if err := idle(ctx, v); err != nil {
		return result, err
	}
	if _, err := s.Host.Bellows(ctx, "autoscale", name); err != nil {
		return result, err
	}
	return v.runProbe(ctx, r)
}

func (v *VM) installProbe(ctx context.Context) error {
	program, err := os.Open(filepath.Join(v.side.Host.Bin, probeProgram))
	if err != nil {
		return err
	}
	defer program.Close()
	_, err = v.side.feed(ctx, program, "exec", v.name, "--stdin", "--", "sh",
		"-c", `cat >"$0" && chmod +x "$0" && sync`, probeInGuest)
	return err
}

func (v *VM) runProbe(ctx context.Context, r probe.Request) (result probe.Result, err error) {
	request, err := json.Marshal(r)
	if err != nil {
		return result, err
	}
	out, err := v.side.feed(ctx, bytes.NewReader(request), "exec", v.name, "--stdin", "--", probeInGuest)
	if err != nil {
		// Ask now: the explanation is gone once the VM is removed.
		explanation, _ := v.side.Host.Bellows(ctx, "explain", v.name)
		return result, fmt.Errorf("%w\n%s", err, explanation)
	}
	err = json.Unmarshal([]byte(out), &result)
	return result, err
}

// feed runs bellows with standard input.
func (s Side) feed(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	cmd := s.Host.Command(ctx, "bellows", args...)
	cmd.Stdin = stdin
	return host.Output(cmd)
}
