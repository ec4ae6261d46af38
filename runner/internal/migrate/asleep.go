package migrate

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/time/rate"

	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// SendSuspended copies a VM that sleeps. Call Commit if it succeeds, and GiveUp if not. Its memory
// goes as QEMU wrote it, under the connection's TLS alone, so no key leaves a runner.
func (s *Source) SendSuspended(ctx context.Context, memory io.Reader, disks []*os.File) error {
	return s.transfer(ctx, func(ctx context.Context) error {
		if s.target.Get().BaseDigest != s.BaseDigest {
			return errors.New("the target's node has another image under the same name, so the VM can only be moved awake")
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
		err = sendDense(out, memory, int64(s.Offer.Suspended.Memory.Size))
		if err != nil {
			return fmt.Errorf("copy the saved memory: %w", err)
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

// pacedWriter keeps to the bandwidth, and reports progress.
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
		select {
		case <-time.After(w.limit.ReserveN(time.Now(), n).Delay()):
		case <-w.ctx.Done():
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

// ReceiveSuspended has keepMemory read all the memory of a VM that sleeps, and then fills its empty
// disks, durably. AwaitCommit comes next.
func (t *Target) ReceiveSuspended(
	ctx context.Context, keepMemory func(io.Reader) error, disks []*os.File, baseDigest string,
) error {
	ctx, cancel := t.whileConnected(ctx)
	defer cancel()
	local, tunnel := net.Pipe()
	defer local.Close()
	defer context.AfterFunc(ctx, func() { local.Close() })()
	t.addTunnel(filesChannel, tunnel)
	t.local.Update(func(s *targetState) { s.Ready, s.TakesFiles, s.BaseDigest = true, true, baseDigest })
	in := bufio.NewReaderSize(local, pacedChunk)
	err := keepMemory(newDenseReader(in))
	for _, f := range disks {
		if err == nil {
			err = receiveSparse(f, in)
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("receive the saved state: %w", err)
	}
	failpoint.At("target-loaded")
	t.local.Update(func(s *targetState) { s.Received = true })
	return nil
}
