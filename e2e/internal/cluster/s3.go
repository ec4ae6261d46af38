package cluster

import (
	"context"

	"github.com/vishvananda/netns"

	"github.com/bellows-vm/bellows/internal/fixture"
)

// StartS3 starts an S3 server in the network of the control plane, where pods reach it.
func (c *Cluster) StartS3(ctx context.Context) (*fixture.S3, error) {
	return fixture.StartS3(ctx, fixture.S3Options{Address: controlPlane.address, Enter: func() error {
		namespace, err := netns.GetFromPid(c.state.PIDs[controlPlane.name])
		if err != nil {
			return err
		}
		defer namespace.Close()
		return netns.Set(namespace)
	}})
}
