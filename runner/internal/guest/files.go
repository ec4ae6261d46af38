package guest

import (
	"context"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

// SendFiles returns nil once the workload sees exactly these files in a mount.
func (a *Agent) SendFiles(ctx context.Context, mount string, files []guestapi.File) error {
	stream, _, err := a.Open(ctx, guestapi.Request{Op: guestapi.OpFiles, Mount: mount})
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })()
	if err := guestapi.WriteFiles(stream, files); err != nil {
		return err
	}
	reply, err := wire.Read[guestapi.Reply](stream)
	if err == nil && reply.Error != nil {
		return &guestapi.Error{Message: Printable(reply.Error.Message)}
	}
	return err
}
