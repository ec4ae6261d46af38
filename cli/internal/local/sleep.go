package local

import (
	"context"
	"io"

	"github.com/bellows-vm/bellows/cli/internal/change"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Sleep changes when a VM sleeps. One that sleeps without a supervisor gets a new one.
func (h Host) Sleep(ctx context.Context, name string, how change.Sleep) (*v1.VirtualMachine, error) {
	h = h.Only(name)
	vm, err := h.Get(ctx, name)
	if err == nil && vm.Status.Reason() == reasonUnattended {
		err = h.Start(ctx, name, nil, io.Discard)
	}
	if err != nil {
		return nil, err
	}
	return h.amend(ctx, name, how)
}
