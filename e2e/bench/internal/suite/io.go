package suite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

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
	iops, err := fio(ctx, g.Address(fixture.FioPort))
	return []float64{iops}, err
}

func network(ctx context.Context, g guest) ([]float64, error) {
	to, err := iperf(ctx, g.Address(fixture.IPerfPort), toGuest, benchTime)
	if err != nil {
		return nil, err
	}
	from, err := iperf(ctx, g.Address(fixture.SecondIPerfPort), fromGuest, benchTime)
	if err != nil {
		return nil, err
	}
	trips, err := roundTrips(ctx, g.Address(fixture.EchoPort), benchTime)
	if err != nil {
		return nil, err
	}
	return []float64{to, from, 1000 * report.NewSeries(millis(trips...)).Median}, nil
}

// fio has the guest run fio, and returns its writes a second.
func fio(ctx context.Context, fio netip.AddrPort) (float64, error) {
	output, err := withConn(ctx, fio, func(conn net.Conn) ([]byte, error) { return io.ReadAll(conn) })
	if err != nil {
		return 0, fmt.Errorf("run fio: %w", err)
	}
	return parseFio(output)
}

func parseFio(output []byte) (iops float64, err error) {
	var report struct {
		Jobs []struct {
			Error int
			Write struct{ IOPS float64 }
		}
	}
	err = json.Unmarshal(output, &report)
	if err != nil || len(report.Jobs) != 1 || report.Jobs[0].Error != 0 || report.Jobs[0].Write.IOPS <= 0 {
		return 0, fmt.Errorf("fio measured no writes: %.500q", output)
	}
	return report.Jobs[0].Write.IOPS, nil
}

// withConn calls talk with a connection that ends with ctx.
func withConn[T any](
	ctx context.Context, address netip.AddrPort, talk func(net.Conn) (T, error),
) (result T, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return result, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return talk(conn)
}
