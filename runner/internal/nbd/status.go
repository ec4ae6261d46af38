package nbd

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// maxStatus bounds one request for block status, during which the guest cannot write to its range.
const maxStatus = 1 << 30

// extent is a range whose blocks have one status.
type extent struct{ Length, State uint32 }

// View describes a view of a copy-before-write filter.
type View struct {
	Name string
	Size int64
	// Saved is the file to which the filter copies blocks. Base, unless nil, is the raw file that the disk is an
	// overlay on.
	Saved, Base *os.File
}

// zerosAt returns how far from offset the view is certain to read as zeros, and how far its status is the same.
func (c client) zerosAt(v View, offset int64) (zeros, same int64, err error) {
	found, err := c.status(offset, min(v.Size-offset, maxStatus))
	end := offset + int64(found.Length)
	switch {
	case found.State&stateZero != 0:
	case found.State == stateHole && v.Base != nil:
		// The overlay lacks these blocks. QEMU would read them, in a time that follows the disk's capacity.
		end = nextData(v.Base, offset, end)
	default:
		return 0, int64(found.Length), err
	}
	// For saved blocks QEMU 7.2 may give the status of the disk, where the guest has since discarded them.
	zeros = nextData(v.Saved, offset, end) - offset
	return zeros, zeros, err
}

// nextData returns the first offset in a range at which a file may have data, or else the range's end.
func nextData(f *os.File, from, to int64) int64 {
	switch found, err := f.Seek(from, unix.SEEK_DATA); {
	case errors.Is(err, unix.ENXIO):
		return to
	case err != nil:
		return from
	default:
		return min(found, to)
	}
}

// status returns the first extent of a range.
func (c client) status(offset, length int64) (found extent, err error) {
	err = c.write(request{
		Magic: requestMagic, Flags: flagOneExtent, Command: commandStatus, Offset: offset, Length: uint32(length),
	})
	var header chunk
	if err == nil {
		header, err = c.readHeader()
	}
	if err != nil {
		return extent{}, err
	}
	var reply struct {
		Context uint32
		Extent  extent
	}
	const replySize = 12
	if header.Type != chunkStatus || header.Flags&flagDone == 0 || header.Length != replySize {
		return extent{}, errors.New("the reply is not the status of one extent")
	}
	err = c.read(&reply)
	if err == nil && (reply.Extent.Length == 0 || int64(reply.Extent.Length) > length) {
		err = errors.New("the reply has the status of blocks that were not requested")
	}
	return reply.Extent, err
}
