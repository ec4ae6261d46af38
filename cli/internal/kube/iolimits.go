package kube

import (
	"context"

	"github.com/bellows-vm/bellows/cli/internal/change"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Limit changes a VM's limits on its disks and network.
func (c *Cluster) Limit(ctx context.Context, name string, how change.IOLimits) (*v1.VirtualMachine, error) {
	return c.amend(ctx, name, how.Apply)
}
