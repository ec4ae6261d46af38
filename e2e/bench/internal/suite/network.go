package suite

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/internal/fixture"
)

// iperfDirection is the way that data goes.
type iperfDirection int

// The directions.
const (
	toGuest iperfDirection = iota
	fromGuest
)

// iperf runs iperf3 for some whole seconds, and returns the Mbit/s that were received.
func iperf(
	ctx context.Context, server netip.AddrPort, direction iperfDirection, length time.Duration,
) (float64, error) {
	argv, err := fixture.IPerf(ctx)
	if err != nil {
		return 0, err
	}
	argv = append(argv, "--json", "--client", server.Addr().String(), "--port", fmt.Sprint(server.Port()), "--time",
		fmt.Sprint(int(length.Seconds())))
	if direction == fromGuest {
		argv = append(argv, "--reverse")
	}
	output, err := host.Output(exec.CommandContext(ctx, argv[0], argv[1:]...))
	// With --json, iperf3 gives the cause of a failure in its report.
	mbits, reported := parseIPerf([]byte(output))
	return mbits, errors.Join(reported, err)
}

func parseIPerf(output []byte) (mbits float64, err error) {
	var report struct {
		Error string
		End   struct {
			Received struct {
				BitsPerSecond float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	err = json.Unmarshal(output, &report)
	if err != nil || report.Error != "" || report.End.Received.BitsPerSecond <= 0 {
		return 0, fmt.Errorf("iperf3 measured no throughput: %.500q", cmp.Or(report.Error, string(output)))
	}
	return report.End.Received.BitsPerSecond / 1e6, nil
}

// roundTrips times the echo of one byte after another, at least once. The first echo waits for
// the server's process to start, and is left out.
func roundTrips(ctx context.Context, echo netip.AddrPort, length time.Duration) ([]time.Duration, error) {
	return withConn(ctx, echo, func(conn net.Conn) (took []time.Duration, err error) {
		message := make([]byte, 1)
		for start := time.Now(); len(took) < 2 || time.Since(start) < length; {
			sent := time.Now()
			_, err = conn.Write(message)
			if err == nil {
				_, err = io.ReadFull(conn, message)
			}
			if err != nil {
				return nil, fmt.Errorf("echo a byte: %w", err)
			}
			took = append(took, time.Since(sent))
		}
		return took[1:], nil
	})
}
