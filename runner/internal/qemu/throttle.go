package qemu

import (
	"context"
	"fmt"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// throttle has the fields that block_set_io_throttle requires.
type throttle struct {
	Device     string      `json:"id"`
	Group      string      `json:"group"`
	IOPS       int64       `json:"iops"`
	ReadIOPS   int64       `json:"iops_rd"`
	WriteIOPS  int64       `json:"iops_wr"`
	Bytes      units.Bytes `json:"bps"`
	ReadBytes  units.Bytes `json:"bps_rd"`
	WriteBytes units.Bytes `json:"bps_wr"`
}

// ThrottleDisks puts all the guest's disks in one throttle group. That acts on the devices, and not on
// the block nodes below them, so a migration's mirror reads those at its own pace.
func (p *Process) ThrottleDisks(ctx context.Context, limits runnerapi.DiskLimits) error {
	var disks []struct {
		Device string `json:"qdev"`
	}
	err := p.monitor.Call(ctx, "query-block", nil, &disks)
	for _, d := range disks {
		if err == nil && d.Device != "" {
			err = p.monitor.Call(ctx, "block_set_io_throttle",
				throttle{Device: d.Device, Group: "disks", IOPS: limits.IOPS, Bytes: limits.Bandwidth}, nil)
		}
	}
	if err != nil {
		return fmt.Errorf("limit the disks: %w", err)
	}
	return nil
}
