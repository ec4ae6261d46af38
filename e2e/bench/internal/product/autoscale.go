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
)

const (
	probeProgram = "load-probe"
	probeInGuest = "/tmp/" + probeProgram
)

// scalingManifest has autoscaling off, so that the work of starting moves nothing. A VM
// that grew for it would be judged by other rules for a while after it had shrunk again.
const scalingManifest = `apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: %s}
spec:
  autoscaling:
    enabled: false
    memory: {targetPercent: %d, shrinkAfter: 10m}
    startupBoost: {duration: 0s}
  guest:
    rootDisk: {image: %s}
    cpus: {min: 1, use: 1, max: %d}
    memorySlotSize: %s
    memorySlots: {min: %d, use: %[6]d, max: %d}
`

// Probe boots a VM and, once idle has returned, has it follow the load that r asks for.
// Only the resource under load may grow.
func (s Side) Probe(ctx context.Context, r probe.Request, idle func(context.Context, subject.VM) error) (result probe.Result, err error) {
	maxVCPUs, maxMemory := 1, subject.MaxMemory
	if r.Load == probe.Spin {
		maxVCPUs, maxMemory = subject.MaxVCPUs, r.Boot
	}
	manifest := fmt.Appendf(nil, scalingManifest, vmName, r.Target, s.Image, maxVCPUs, r.Slot, r.Boot/r.Slot, maxMemory/r.Slot)
	if _, err := s.feed(ctx, bytes.NewReader(manifest), "run", "--filename", "-", "--detach", "--publish", publishPostgres); err != nil {
		return result, err
	}
	v, err := s.adopt(ctx)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, v.Close()) }()
	if err := s.installProbe(ctx); err != nil {
		return result, err
	}
	if err := idle(ctx, v); err != nil {
		return result, err
	}
	if _, err := s.Host.Bellows(ctx, "autoscale", vmName); err != nil {
		return result, err
	}
	return s.runProbe(ctx, r)
}

func (s Side) installProbe(ctx context.Context) error {
	program, err := os.Open(filepath.Join(s.Host.Bin, probeProgram))
	if err != nil {
		return err
	}
	defer program.Close()
	_, err = s.feed(ctx, program, "exec", vmName, "--stdin", "--", "sh", "-c", `cat >"$0" && chmod +x "$0" && sync`, probeInGuest)
	return err
}

func (s Side) runProbe(ctx context.Context, r probe.Request) (result probe.Result, err error) {
	request, err := json.Marshal(r)
	if err != nil {
		return result, err
	}
	out, err := s.feed(ctx, bytes.NewReader(request), "exec", vmName, "--stdin", "--", probeInGuest)
	if err != nil {
		// The explanation is a courtesy, and goes with the VM.
		explanation, _ := s.Host.Bellows(ctx, "explain", vmName)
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
