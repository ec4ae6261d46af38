package suite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/e2e/bench/internal/probe"
	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
	"github.com/bellows-vm/bellows/e2e/bench/internal/subject"
	"github.com/bellows-vm/bellows/proto/units"
)

// reaction is a load that a VM with autoscaling answers by growing.
type reaction struct {
	report.Reaction
	load probe.Load
	// slot is small, so that a VM can grow many times without having to shrink.
	slot units.Bytes
	// perRound and perVM are numbers of growths.
	perRound, perVM int
}

// reactions are the lines of the table on autoscaling. Those with the same ID are one row to -rows.
var reactions = []reaction{
	{Reaction: memoryUsable("steady ramp"), load: probe.Ramp, slot: 32 * units.MiB, perRound: 10, perVM: 100},
	{Reaction: memoryUsable("jump from rest"), load: probe.Jump, slot: 64 * units.MiB, perRound: 2, perVM: 40},
	{
		Reaction: report.Reaction{ID: "cpu", Title: "Load step to more CPU", MedianAim: 1500},
		load:     probe.Spin, slot: subject.BootMemory, perRound: 1, perVM: 1,
	},
}

const (
	memoryTarget units.Percent = 75
	// probeTimeout is for all the growths of one VM.
	probeTimeout = 10 * time.Minute
	// barePlugs is enough for a median.
	barePlugs = 20
)

func memoryUsable(how string) report.Reaction {
	return report.Reaction{ID: "grow", Title: "Threshold to memory usable, " + how, MedianAim: 50, P99Aim: 150}
}

func (r reaction) run(ctx context.Context, s *session) (err error) {
	var all probe.Result
	for left := s.rounds * r.perRound; left > 0; left -= r.perVM {
		result, err := r.probeVM(ctx, s.harness, min(left, r.perVM))
		if err != nil {
			return fmt.Errorf("%s: %w", r.load, err)
		}
		all.Took, all.Early = append(all.Took, result.Took...), all.Early+result.Early
		s.tick()
	}
	if len(all.Took) == 0 {
		return fmt.Errorf("%s: no sample, because the VM grew before the threshold all %d times", r.load, all.Early)
	}
	var bare []time.Duration
	if r.load != probe.Spin {
		bare, err = plugSlots(ctx, s.harness, r.slot)
		if err != nil {
			return fmt.Errorf("bare QEMU: %w", err)
		}
	}
	s.report.Scaling = append(s.report.Scaling, report.Judge(r.Reaction, millis(all.Took...), all.Early, millis(bare...)))
	return nil
}

func (r reaction) probeVM(ctx context.Context, harness *harness, growths int) (probe.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request := probe.Request{Load: r.load, Growths: growths, Boot: subject.BootMemory, Slot: r.slot, Target: memoryTarget}
	return harness.bellows(subject.Usual).Probe(ctx, request, func(ctx context.Context, vm subject.VM) error {
		return awaitPostgres(ctx, guest{VM: vm})
	})
}

// plugSlots times the addition of one slot after another to an idle guest.
func plugSlots(ctx context.Context, harness *harness, slot units.Bytes) (took []time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	side, err := harness.bare(ctx, subject.Usual)
	if err != nil {
		return nil, err
	}
	vm, _, err := side.Start(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, vm.Close()) }()
	for size := subject.BootMemory + slot; len(took) < barePlugs; size += slot {
		if err := awaitPostgres(ctx, guest{VM: vm}); err != nil {
			return nil, err
		}
		began := time.Now()
		if err := vm.SetMemory(ctx, size); err != nil {
			return nil, err
		}
		took = append(took, time.Since(began))
	}
	return took, nil
}
