package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
	"github.com/bellows-vm/bellows/e2e/bench/internal/subject"
)

// turnTimeout is generous because an emulated guest on a busy host is very slow.
const turnTimeout = 2 * time.Minute

func (s scenario) ids() (ids []string) {
	for _, row := range s.rows {
		ids = append(ids, row.ID)
	}
	return slices.Compact(ids)
}

func (s scenario) run(ctx context.Context, in *session) error {
	shape, rounds := cmp.Or(s.shape, subject.Usual), in.rounds
	if s.slow {
		rounds = in.fewRounds()
	}
	bareSide, err := in.bare(ctx, shape)
	if err != nil {
		return err
	}
	bellowsSide := in.bellows(shape)
	bellowsSide.Direct = s.direct
	bellows, bare := &contender{name: "Bellows", side: bellowsSide}, &contender{name: "bare QEMU", side: bareSide}
	if err := s.alternate(ctx, rounds, []*contender{bellows, bare}, in.progress); err != nil {
		return err
	}
	for i, metric := range s.rows {
		in.report.Rows = append(in.report.Rows, report.Compare(metric, bellows.column(i), bare.column(i)))
	}
	return nil
}

// alternate gives each contender a turn in each round, and leaves no VM.
func (s scenario) alternate(ctx context.Context, rounds int, contenders []*contender, progress io.Writer) (err error) {
	defer func() {
		for _, p := range contenders {
			err = errors.Join(err, p.closeVM())
		}
	}()
	if !s.freshVM {
		if err := s.setUp(ctx, contenders...); err != nil {
			return err
		}
	}
	for range rounds {
		for _, p := range contenders {
			if s.freshVM {
				if err := s.setUp(ctx, p); err != nil {
					return err
				}
			}
			if err := p.takeTurn(ctx, s); err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
		}
		// So that neither side always inherits the other's warm caches, or its unwritten pages.
		slices.Reverse(contenders)
		fmt.Fprint(progress, ".")
	}
	return nil
}

// setUp gives each contender a VM. They start alone, as that is timed, and are prepared together.
func (s scenario) setUp(ctx context.Context, contenders ...*contender) (err error) {
	ctx, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	for _, p := range contenders {
		p.guest.VM, p.guest.startedIn, err = p.side.Start(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	if s.prepare == nil {
		return nil
	}
	var group errgroup.Group
	for _, p := range contenders {
		group.Go(func() error {
			if err := s.prepare(ctx, p.guest); err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// contender is one side's part in one scenario.
type contender struct {
	name  string
	side  subject.Side
	guest guest
	// turns has, for each round, a sample for each row.
	turns [][]float64
}

func (p *contender) takeTurn(ctx context.Context, s scenario) error {
	ctx, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	samples, err := s.measure(ctx, p.guest)
	if err != nil {
		return err
	}
	p.turns = append(p.turns, samples)
	if s.freshVM {
		return p.closeVM()
	}
	return nil
}

func (p *contender) closeVM() error {
	vm := p.guest.VM
	p.guest.VM = nil
	if vm == nil {
		return nil
	}
	return vm.Close()
}

func (p *contender) column(row int) (samples []float64) {
	for _, turn := range p.turns {
		samples = append(samples, turn[row])
	}
	return samples
}
