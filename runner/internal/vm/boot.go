package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/disk"
	"github.com/bellows-vm/bellows/runner/internal/initramfs"
	"github.com/bellows-vm/bellows/runner/internal/probe"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
	"github.com/bellows-vm/bellows/runner/internal/resize"
)

// bootTimeout is generous because an emulated guest on a busy host is very slow.
const bootTimeout = 5 * time.Minute

var errNotUp = fmt.Errorf("the guest did not come up within %s", bootTimeout)

func (r *Runner) booting(parent context.Context) state {
	r.Observed.Update(func(o *runnerapi.Observed) {
		o.Phase = runnerapi.Booting
		if r.machine.Readiness != nil {
			o.Unready = probe.Pending()
		}
	})
	began := time.Now()
	ctx, cancel := r.until(parent, onStop)
	defer cancel()
	ctx, cancel = context.WithTimeoutCause(ctx, bootTimeout, errNotUp)
	defer cancel()

	d := r.desired.Get()
	size := bootSize(d.Desired, r.machine)
	interfaces, err := r.powerOn(ctx, size.CPU)
	if err == nil {
		r.outlastFullStorage(parent)
		err = r.prepareGuest(ctx, interfaces, size, d.Revision)
	}
	if err == nil {
		// Once asked for, the workload may run, and then it is owed an orderly stop.
		starting, cancel := context.WithTimeout(parent, bootTimeout)
		defer cancel()
		_, err = r.Agent.Call(starting, guestapi.Request{Op: guestapi.OpStart})
	}
	switch {
	case err == nil:
		if !r.started {
			r.meter.Start(nil, time.Now())
		}
		r.started, r.justBooted = true, true
		r.meter.Resume()
		r.log.Info("the workload has started", zap.Duration("after", time.Since(began)))
		return r.running
	case parent.Err() != nil:
		return r.crashed
	case errors.Is(context.Cause(ctx), errStopped):
		return r.ended(stoppedEarly)
	case errors.Is(context.Cause(ctx), errNotUp) && r.qemu != nil:
		console := "\n" + strings.TrimSpace(r.qemu.Console.String())
		return r.ended(startFailure(fmt.Errorf("%w; the last line on its console is %q", err, lastLineAfter(console, "\n"))))
	default:
		return r.ended(startFailure(err))
	}
}

// powerOn starts QEMU, and returns the interfaces that the guest must configure.
func (r *Runner) powerOn(ctx context.Context, cpu units.MilliCPU) ([]guestapi.Interface, error) {
	boot := &qemu.Boot{}
	var err error
	boot.Kernel, err = os.Open(r.kernel.Image())
	if err != nil {
		return nil, err
	}
	defer boot.Kernel.Close()

	var (
		host   qemu.Host
		files  disk.Files
		drives disk.Opened
	)
	parts, partsCtx := errgroup.WithContext(ctx)
	parts.Go(func() (err error) { host, err = qemu.Probe(partsCtx, r.opts.QEMU, r.machine); return err })
	parts.Go(func() (err error) { files, err = r.disk.Open(partsCtx, r.machine.RootDiskSize); return err })
	parts.Go(func() (err error) { drives, err = r.drives().Open(partsCtx, r.desired.Get().Capacities); return err })
	parts.Go(func() error { return r.setUpNetwork(partsCtx) })
	parts.Go(func() (err error) { boot.Initramfs, err = initramfs.Build(r.opts.Agent, r.kernel); return err })
	err = parts.Wait()
	defer files.Close()
	defer drives.Close()
	defer boot.Initramfs.Close()
	if err != nil {
		return nil, err
	}

	hardware, notes, err := qemu.Design(r.machine, cpu, host, r.kernel.Info)
	if err != nil {
		return nil, err
	}
	boot.Cmdline = qemu.Cmdline(hardware, r.machine, r.kernel.Info, cpu.VCPUs())
	hardware.DiskSize, hardware.Drives, hardware.MACs = files.Size, drives.Drives, r.net.MACs()
	runtime := runnerapi.Runtime{
		Accelerator: hardware.Accelerator, CPUScaling: runnerapi.Sysfs, Kernel: r.kernel.Title(),
		CPU: hardware.CPU(), Notes: notes,
	}
	if hardware.Hotplug {
		runtime.CPUScaling = runnerapi.Hotplug
	}
	resources := runnerapi.Resources{
		PluggedVCPUs: 1 + len(hardware.Cores), OnlineVCPUs: hardware.OnlineAtBoot(cpu.VCPUs()),
		PluggedMemory: hardware.BootMemory, OnlineMemory: hardware.BootMemory,
	}
	cfg := qemu.Config{Hardware: hardware, Base: files.Base, Overlay: files.Overlay, Drives: drives.Files, Boot: boot}
	return r.net.Interfaces, r.startQEMU(ctx, cfg, runtime, resources)
}

func (r *Runner) startQEMU(
	ctx context.Context, cfg qemu.Config, runtime runnerapi.Runtime, resources runnerapi.Resources,
) (err error) {
	cfg.Binary, cfg.Name, cfg.Dir = r.opts.QEMU, r.machine.Name, r.opts.Dir
	cfg.Taps, err = r.net.OpenTaps(cfg.Hardware.QueueCount())
	defer qemu.CloseAll(cfg.Taps)
	if err == nil {
		r.qemu, err = qemu.Start(ctx, cfg)
	}
	if err != nil {
		return err
	}
	go func(p *qemu.Process, end context.CancelCauseFunc) {
		end(p.Ended())
	}(r.qemu, r.endLife)
	r.limitNewQEMU()
	r.process.Set(r.qemu)
	runtime.QEMUVersion = r.qemu.Version
	r.Observed.Update(func(o *runnerapi.Observed) { o.Runtime, o.Resources = &runtime, resources })
	r.meter.Resize(resources.CPU)
	r.resizer = &resize.Resizer{
		QEMU: r.qemu, Agent: r.Agent, Machine: r.machine, Dir: r.opts.Dir, Now: resources,
		Report: r.reportResources,
	}
	return nil
}

// connectAgent keeps the agent connected, after a delay, and its state observed, for as long as QEMU runs.
func (r *Runner) connectAgent(after time.Duration) {
	ctx, port := r.life, r.qemu.Agent
	time.AfterFunc(after, func() { r.Agent.Run(ctx, port) })
	go r.tellCaches(ctx)
	go r.tellCeiling(ctx)
	go r.endOnHalt(ctx, r.qemu)
	go r.keepSampling(ctx)
	readiness := r.machine.Readiness
	if readiness != nil {
		go r.keepProbing(ctx, *readiness)
	}
	go func() {
		for s := range r.Agent.States(ctx) {
			r.Observed.Update(func(o *runnerapi.Observed) {
				if o.Phase != runnerapi.Ended {
					observeWorkload(o, s, readiness != nil)
				}
			})
		}
	}()
}

// prepareGuest gives the guest the rest of its vCPUs, and has it mount its disk while it
// gets the rest of its memory.
func (r *Runner) prepareGuest(
	ctx context.Context, interfaces []guestapi.Interface, size runnerapi.Size, revision int64,
) error {
	failpoint.At("booting")
	r.connectAgent(0)
	boot := &guestapi.Boot{
		Hostname:   r.machine.Name,
		Interfaces: interfaces, ResolvConf: r.resolvConf(), Sysctls: sysctls(r.machine), Workload: r.machine.Workload,
		Mounts: disk.Mounts(r.machine), Swap: r.machine.Swap > 0,
		MaxHotplugMemory: r.machine.Max.Memory - r.machine.Min.Memory,
		Ceiling:          bootCeiling(r.desired.Get().Desired, r.machine),
	}
	if err := r.Agent.Connected(ctx); err != nil {
		return err
	}
	// This is part of the boot, and may take longer than a resize would wait. The resize
	// that follows reports a refusal.
	if want := size.CPU.VCPUs(); r.resizer.Now.OnlineVCPUs < want {
		if err := r.Agent.TurnOnVCPUs(ctx, want); err != nil {
			return err
		}
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		if _, err := r.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpBoot, Boot: boot}); err != nil {
			return err
		}
		// After a restart, the overlay still sends its address to where it ran before.
		return errors.Join(r.qemu.Announce(ctx), r.sendAllFiles(ctx))
	})
	r.resizer.To(ctx, size, revision)
	return tasks.Wait()
}

// sysctls puts the machine's own last, so that they win.
func sysctls(m runnerapi.Machine) []guestapi.Sysctl {
	if m.Min.Memory == m.Max.Memory {
		return m.Sysctls
	}
	return append([]guestapi.Sysctl{
		// Or the kernel refuses an allocation that is larger than its present memory, which the VM
		// would have grown for. The kubelet sets the same on a node.
		{Path: "vm/overcommit_memory", Value: "1"},
		// Free pages on a CPU's own list do not count as available. With long lists, that figure
		// moves in jumps of many MiB, and the VM grows late.
		{Path: "vm/percpu_pagelist_high_fraction", Value: "4096", Optional: true},
	}, m.Sysctls...)
}

func (r *Runner) resolvConf() string {
	if given := r.machine.Network.ResolvConf; given != nil {
		return *given
	}
	own, _ := os.ReadFile("/etc/resolv.conf")
	return string(own)
}
