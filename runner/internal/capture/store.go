package capture

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/internal/datadir"
	"github.com/bellows-vm/bellows/internal/diskspace"
	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/snapshot"
)

const (
	progressInterval = 250 * time.Millisecond
	scratchInterval  = 100 * time.Millisecond
)

// storeMemory never lets the pause depend on the network: memory for a repository waits in the runner's directory.
func (s *Snapshot) storeMemory(ctx context.Context, memory io.Reader) (err error) {
	if s.Request.To.Repository == nil {
		return s.To.Write(ctx, snapstore.MemoryPart, 0, snapstore.StreamExtents(memory))
	}
	checked := snapstore.Stream(snapstore.While(snapstore.StreamExtents(memory), s.checkScratch), 0)
	defer checked.Close()
	s.spooled.key = snapstore.NewKey()
	s.spooled.sum, err = snapshot.Store(s.Dir).WriteMemory(checked, s.spooled.key)
	return err
}

// checkScratch fails before the snapshot's temporary files endanger the VM.
func (s *Snapshot) checkScratch() error {
	used := diskspace.AllocatedAt(snapshot.Store(s.Dir).MemoryFile())
	for i := range s.views { // Copying a view would race with its reader.
		if info, err := s.views[i].Scratch.Stat(); err == nil {
			used += diskspace.Allocated(info)
		}
	}
	if limit := s.Request.ScratchLimit; limit > 0 && used > limit {
		return fmt.Errorf("the memory and the blocks that the guest overwrote meanwhile need more than the %s of local "+
			"storage that its pod can spare", limit)
	}
	return snapstore.CheckSpace(s.Dir, 0)
}

// Store copies the disks while the guest runs, and commits the snapshot.
func (s *Snapshot) Store(parent context.Context) (runnerapi.Snapshot, error) {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	go func() {
		for backoff.Sleep(ctx, scratchInterval) {
			if err := s.checkScratch(); err != nil {
				fail(err)
			}
		}
	}()
	s.status.Step = runnerapi.SnapshotStoring
	for _, v := range s.views {
		s.status.Disk.Total += v.Data
	}
	s.Report(s.status)
	for _, step := range []func(context.Context) error{s.storeSpooled, s.storeDisks, s.storeFiles} {
		if err := step(ctx); err != nil {
			return s.status, cmp.Or(context.Cause(ctx), err)
		}
	}
	failpoint.At("snapshot-stored")
	if err := s.To.Commit(ctx, &s.manifest); err != nil {
		return s.status, cmp.Or(context.Cause(ctx), err)
	}
	copied := s.status.Disk.Transferred
	s.status.Step, s.status.Stored = runnerapi.SnapshotCompleted, s.manifest.Stored
	s.status.Disk = runnerapi.Transfer{Transferred: copied, Total: copied}
	return s.status, nil
}

func (s *Snapshot) storeSpooled(ctx context.Context) error {
	if s.spooled.key == nil {
		return nil
	}
	spool := snapshot.Store(s.Dir)
	memory, err := spool.OpenMemory(s.spooled.key, s.spooled.sum)
	if err != nil {
		return err
	}
	defer os.Remove(spool.MemoryFile())
	defer memory.Close()
	return s.To.Write(ctx, snapstore.MemoryPart, s.spooled.sum.Size, snapstore.StreamExtents(memory))
}

func (s *Snapshot) storeDisks(ctx context.Context) error {
	var reported time.Time
	progress := func(n units.Bytes) {
		d := &s.status.Disk
		d.Transferred += n
		d.Total = max(d.Total, d.Transferred)
		d.Remaining = d.Total - d.Transferred
		if time.Since(reported) >= progressInterval {
			reported = time.Now()
			s.Report(s.status)
		}
	}
	for i, v := range s.views {
		failpoint.At("snapshot-copying-disk")
		content := snapstore.Counted(s.QEMU.ReadView(ctx, &s.views[i]), progress)
		if err := s.To.Write(ctx, s.parts[i], v.Size, content); err != nil {
			return fmt.Errorf("copy %s: %w", s.parts[i], err)
		}
	}
	return nil
}

// storeFiles keeps the ConfigMaps and Secrets of one host, where they belong to the VM and are removed with it.
func (s *Snapshot) storeFiles(ctx context.Context) (err error) {
	if s.Machine.InContainer {
		return nil
	}
	dirs := map[string]string{}
	for _, d := range s.Machine.Disks {
		if d.Kind == runnerapi.Files {
			dirs[d.Name] = d.Source
		}
	}
	for _, e := range s.Machine.EnvSources {
		dirs[e.Disk] = e.Source
	}
	files := snapstore.Files{}
	for name, dir := range dirs {
		files[name], err = datadir.Read(dir)
		if err != nil {
			return fmt.Errorf("disk %s: %w", name, err)
		}
	}
	return snapstore.WriteFiles(ctx, s.To, files)
}
