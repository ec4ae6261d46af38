package agent

import (
	"io"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

func (a *agent) receiveFiles(stream io.ReadWriter, mount string) (then func(), err error) {
	mounts := a.mounts.Load()
	if mounts == nil {
		return nil, errNotBooted
	}
	return func() {
		var reply guestapi.Reply
		files, err := guestapi.ReadFiles(stream)
		if err == nil {
			err = mounts.SetFiles(mount, files)
		}
		if err != nil {
			reply.Error = &guestapi.Error{Message: err.Error()}
		}
		_ = wire.Write(stream, reply)
	}, nil
}

func (a *agent) grow(r guestapi.Request) error {
	if mounts := a.mounts.Load(); mounts != nil {
		return mounts.Grow(r.Mount, r.DiskSize)
	}
	return errNotBooted
}
