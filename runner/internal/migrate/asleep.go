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
	"github.com/bellows-vm/bellows/runner/internal/sparse"
)

// Asleep is what an Offer says of a VM that sleeps. Such a VM moves as files, and no QEMU runs.
type Asleep struct {
	Since    time.Time      `json:"since"`
	WakeSize runnerapi.Size `json:"wakeSize"`
	Memory   Checksum       `json:"memory"`
}

// Checksum identifies QEMU's stream of a guest's memory and devices.
type Checksum struct {
	Size   units.Bytes `json:"size"`
	CRC32C uint32      `json:"crc32c"`
}

// TransferAsleep copies a VM that sleeps. Call Commit if it succeeds, and GiveUp if not. Its memory
// goes as QEMU wrote it, under the connection's TLS alone, so no key leaves a runner.
func (s *Source) TransferAsleep(ctx context.Context, memory io.Reader, disks []*os.File) error {
	return s.transfer(ctx, func(ctx context.Context) error {
		if t := s.target.Get(); !t.TakesFiles {
			return errors.New("the target's runner is of a release that cannot take a sleeping VM")
		} else if t.BaseDigest != s.BaseDigest {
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
		err = sparse.SendDense(out, memory, int64(s.Offer.Asleep.Memory.Size))
		if err != nil {
			return fmt.Errorf("copy the saved memory: %w", err)
		}
		for _, f := range disks {
			if err := sparse.Send(out, f); err != nil {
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

// GiveUp ends a migration that has not touched QEMU.
func (s *Source) GiveUp(cause error) {
	s.began = cmp.Or(s.began, time.Now())
	s.own.Set(sourceState{Failure: cause.Error()})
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

// ReceiveAsleep has keepMemory read all the memory of a VM that sleeps, and then fills its empty
// disks, durably. AwaitCommit comes next.
func (t *Target) ReceiveAsleep(
	ctx context.Context, keepMemory func(io.Reader) error, disks []*os.File, baseDigest string,
) error {
	ctx, cancel := t.whileSourceIsThere(ctx)
	defer cancel()
	local, tunnel := net.Pipe()
	defer local.Close()
	defer context.AfterFunc(ctx, func() { local.Close() })()
	t.expect(filesChannel, tunnel)
	t.own.Update(func(s *targetState) { s.Ready, s.TakesFiles, s.BaseDigest = true, true, baseDigest })
	in := bufio.NewReaderSize(local, pacedChunk)
	err := keepMemory(sparse.Dense(in))
	for _, f := range disks {
		if err == nil {
			err = sparse.Receive(f, in)
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("receive the saved state: %w", err)
	}
	failpoint.At("target-loaded")
	t.own.Update(func(s *targetState) { s.Received = true })
	return nil
}
