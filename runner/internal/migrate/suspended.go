package migrate

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/time/rate"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/filetree"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// SendSuspended copies a suspended VM as files. Call Commit if it succeeds, and Abort if not. The memory is sent
// decrypted, protected by TLS alone, so that no key leaves a runner.
func (s *Source) SendSuspended(ctx context.Context, memory io.Reader, disks []*os.File) error {
	return s.transfer(ctx, func(ctx context.Context) error {
		if s.target.Get().BaseDigest != s.BaseDigest {
			return errors.New("the target's copy of the VM image has a different digest; resume the VM, and migrate it again")
		}
		conn, err := s.route.dial(ctx, filesChannel)
		if err != nil {
			return err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		failpoint.At("source-copying-files")
		out := bufio.NewWriterSize(&pacedWriter{
			ctx: ctx, source: s, to: conn, limit: rate.NewLimiter(rate.Limit(s.Request.Bandwidth), pacedChunk),
		}, pacedChunk)
		if err := sendDense(out, memory, int64(s.Offer.Suspended.Memory.Size)); err != nil {
			return fmt.Errorf("copy the snapshot: %w", err)
		}
		for _, f := range disks {
			if err := sendSparse(out, f); err != nil {
				return fmt.Errorf("copy the disks: %w", err)
			}
		}
		if err := out.Flush(); err != nil {
			return err
		}
		_, err = s.target.WaitFor(ctx, func(t targetState) bool { return t.Received })
		s.paused = time.Now()
		return err
	})
}

// Abort ends a migration that has not touched QEMU.
func (s *Source) Abort(cause error) {
	s.began = cmp.Or(s.began, time.Now())
	s.local.Set(sourceState{Failure: cause.Error()})
	s.reportFailure(cause)
}

const pacedChunk = 256 << 10

// pacedWriter limits the bandwidth, and reports progress.
type pacedWriter struct {
	ctx      context.Context
	source   *Source
	to       io.Writer
	limit    *rate.Limiter
	reported time.Time
}

func (w *pacedWriter) Write(data []byte) (written int, err error) {
	for n := 0; written < len(data) && err == nil; written += n {
		n = min(len(data)-written, pacedChunk)
		if !backoff.Sleep(w.ctx, w.limit.ReserveN(time.Now(), n).Delay()) {
			return written, context.Cause(w.ctx)
		}
		n, err = w.to.Write(data[written : written+n])
	}
	copied := &w.source.status.Disk
	copied.Transferred += units.Bytes(written)
	copied.Total = copied.Transferred
	if time.Since(w.reported) >= progressInterval {
		w.reported = time.Now()
		w.source.step(runnerapi.StepCopyingDisk)
	}
	return written, err
}

// ReceiveSuspended passes a suspended VM's memory to storeMemory, and fills its disks durably. Of the options it uses
// BaseDigest and SyncVolumes. Call AwaitCommit next.
func (t *Target) ReceiveSuspended(
	ctx context.Context, storeMemory func(io.Reader) error, disks []*os.File, a ReceiveOptions,
) error {
	ctx, cancel := t.whileConnected(ctx)
	defer cancel()
	local, tunnel := net.Pipe()
	defer local.Close()
	defer context.AfterFunc(ctx, func() { local.Close() })()
	t.addTunnel(filesChannel, tunnel)
	t.local.Update(func(s *targetState) { s.Ready, s.TakesFiles, s.BaseDigest = true, true, a.BaseDigest })
	in := bufio.NewReaderSize(local, pacedChunk)
	err := storeMemory(&denseReader{stream: in})
	for _, f := range disks {
		if err == nil {
			err = receiveSparse(f, in)
		}
	}
	if err == nil {
		err = a.SyncVolumes()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("receive the snapshot: %w", err)
	}
	failpoint.At("target-loaded")
	t.local.Update(func(s *targetState) { s.Received = true })
	return nil
}

// extent precedes each run of data in the stream of a file. One of zero length, at the file's size, ends it.
type extent = filetree.Extent

// sendSparse writes a file as a series of extents, which skip its holes.
func sendSparse(stream io.Writer, f *os.File) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	} else if qemu.IsDevice(f) {
		return sendDense(stream, io.NewSectionReader(f, 0, size), size)
	}
	if err := filetree.SendExtents(stream, f, size); err != nil {
		return err
	}
	return binary.Write(stream, binary.BigEndian, extent{Offset: size})
}

// sendDense is sendSparse for content that is not a file.
func sendDense(stream io.Writer, content io.Reader, size int64) error {
	if size > 0 {
		err := binary.Write(stream, binary.BigEndian, extent{Length: size})
		if err == nil {
			_, err = io.CopyN(stream, content, size)
		}
		if err != nil {
			return err
		}
	}
	return binary.Write(stream, binary.BigEndian, extent{Offset: size})
}

// receiveSparse durably replaces a file's content with what sendSparse wrote.
func receiveSparse(f *os.File, stream io.Reader) error {
	if qemu.IsDevice(f) {
		_, err := io.Copy(io.NewOffsetWriter(f, 0), &denseReader{stream: stream})
		return errors.Join(err, f.Sync())
	}
	if err := f.Truncate(0); err != nil {
		return err
	}
	for end := int64(0); ; {
		e, err := readExtent(stream, end)
		if err != nil {
			return err
		}
		if e.Length == 0 {
			return errors.Join(f.Truncate(e.Offset), f.Sync())
		}
		if _, err := io.CopyN(io.NewOffsetWriter(f, e.Offset), stream, e.Length); err != nil {
			return err
		}
		end = e.Offset + e.Length
	}
}

func readExtent(stream io.Reader, end int64) (e extent, err error) {
	err = binary.Read(stream, binary.BigEndian, &e)
	if err == nil && (e.Offset < end || e.Length < 0 || e.Offset+e.Length < e.Offset) {
		err = fmt.Errorf("%d bytes at offset %d are out of order", e.Length, e.Offset)
	}
	return e, err
}

// denseReader reads the content of one file in a stream, with zeros for its holes.
type denseReader struct {
	stream io.Reader
	// at is how much has been read. Once begun, next is the extent that at is in or before.
	at    int64
	next  extent
	begun bool
}

func (d *denseReader) Read(data []byte) (n int, err error) {
	switch end := d.next.Offset + d.next.Length; {
	case d.at < d.next.Offset:
		n = int(min(int64(len(data)), d.next.Offset-d.at))
		clear(data[:n])
	case d.at < end:
		n, err = io.LimitReader(d.stream, end-d.at).Read(data)
	case d.begun && d.next.Length == 0:
		return 0, io.EOF
	default:
		d.begun = true
		d.next, err = readExtent(d.stream, end)
	}
	d.at += int64(n)
	if errors.Is(err, io.EOF) {
		err = errors.New("the stream ends in the middle of a file")
	}
	return n, err
}
