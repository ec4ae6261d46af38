package suite

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
	"github.com/bellows-vm/bellows/e2e/bench/internal/subject"
	"github.com/bellows-vm/bellows/proto/units"
)

const crowdRow = "crowd"

var (
	// crowdSizes count the VM that is measured.
	crowdSizes = []int{1, 10, 30}
	small      = subject.Shape{
		Image: subject.Busybox, BootMemory: 256 * units.MiB, MaxMemory: 256*units.MiB + units.GiB, MaxVCPUs: 1,
	}
)

// crowdSamples are those of one side at one size.
type crowdSamples struct{ start, plug []time.Duration }

// measureCrowds gives each side the host to itself, one after the other. If they took turns,
// each would pay for the other's idle VMs.
func measureCrowds(ctx context.Context, s *session) error {
	bareSide, err := s.bare(ctx, small)
	if err != nil {
		return err
	}
	bellows, err := growCrowd(ctx, s, s.bellows(small))
	if err != nil {
		return fmt.Errorf("with Bellows: %w", err)
	}
	bare, err := growCrowd(ctx, s, bareSide)
	if err != nil {
		return fmt.Errorf("with bare QEMU: %w", err)
	}
	var starts, plugs []report.Row
	for i, size := range crowdSizes {
		among := fmt.Sprintf(", last of %d busybox VMs", size)
		starts = append(starts,
			report.Compare(latency(crowdRow, "Start"+among, noAim), millis(bellows[i].start...), millis(bare[i].start...)))
		plugs = append(plugs,
			report.Compare(latency(crowdRow, "+1 GiB"+among, noAim), millis(bellows[i].plug...), millis(bare[i].plug...)))
	}
	s.report.Rows = append(append(s.report.Rows, starts...), plugs...)
	return nil
}

func growCrowd(ctx context.Context, s *session, side subject.Side) (all []crowdSamples, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var idle []subject.VM
	defer func() {
		for _, vm := range idle {
			if vm != nil {
				err = errors.Join(err, vm.Close())
			}
		}
	}()
	for _, size := range crowdSizes {
		have := len(idle)
		idle = append(idle, make([]subject.VM, size-1-have)...)
		if err := startAll(ctx, side, idle[have:]); err != nil {
			return nil, err
		}
		var samples crowdSamples
		for range s.fewRounds() {
			if err := samples.take(ctx, side); err != nil {
				return nil, err
			}
		}
		all = append(all, samples)
		s.tick()
	}
	return all, nil
}

// startAll fills vms. It leaves nil for one that did not start.
func startAll(ctx context.Context, side subject.Side, vms []subject.VM) error {
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for i := range vms {
		group.Go(func() (err error) { vms[i], _, err = side.Start(ctx); return err })
	}
	return group.Wait()
}

func (c *crowdSamples) take(ctx context.Context, side subject.Side) error {
	vm, took, err := side.Start(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	err = vm.SetMemory(ctx, small.MaxMemory)
	c.start, c.plug = append(c.start, took), append(c.plug, time.Since(began))
	return errors.Join(err, vm.Close())
}
