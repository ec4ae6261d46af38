package suite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/e2e/bench/internal/iobench"
	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
	"github.com/bellows-vm/bellows/internal/fixture"
)

const (
	diskRow    = "disk"
	networkRow = "network"
)

// untilItWorks waits for the guest's servers with a turn that does not count, and so also warms up.
func untilItWorks(measure func(context.Context, guest) ([]float64, error)) func(context.Context, guest) error {
	return func(ctx context.Context, g guest) error {
		var failure error
		for ctx.Err() == nil {
			_, err := measure(ctx, g)
			if err == nil {
				return nil
			}
			// The turn that the deadline cuts short says less than the one before it.
			if failure == nil || ctx.Err() == nil {
				failure = err
			}
			time.Sleep(retryInterval)
		}
		return fmt.Errorf("warm up: %w", errors.Join(context.Cause(ctx), failure))
	}
}

func syncedWrites(ctx context.Context, g guest) ([]float64, error) {
	iops, err := iobench.SyncedWrites(ctx, g.Address(fixture.FioPort))
	return []float64{iops}, err
}

func network(ctx context.Context, g guest) ([]float64, error) {
	to, err := iobench.Throughput(ctx, g.Address(fixture.IPerfPort), iobench.ToGuest, benchTime)
	if err != nil {
		return nil, err
	}
	from, err := iobench.Throughput(ctx, g.Address(fixture.SecondIPerfPort), iobench.FromGuest, benchTime)
	if err != nil {
		return nil, err
	}
	trips, err := iobench.RoundTrips(ctx, g.Address(fixture.EchoPort), benchTime)
	if err != nil {
		return nil, err
	}
	return []float64{to, from, 1000 * report.NewSeries(millis(trips...)).Median}, nil
}
