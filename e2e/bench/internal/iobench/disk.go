package iobench

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
)

// SyncedWrites has the guest run fio, and returns its writes a second.
func SyncedWrites(ctx context.Context, fio netip.AddrPort) (float64, error) {
	output, err := converse(ctx, fio, func(conn net.Conn) ([]byte, error) { return io.ReadAll(conn) })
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
