package vm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bellows-vm/bellows/internal/datadir"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/disk"
)

// diskInterval is how often a volume's size is looked at, which nothing announces, and how
// soon what has failed is tried again.
const diskInterval = 5 * time.Second

// upkeep is what the goroutines that keep the disks up to date share.
type upkeep struct {
	// life is that of the QEMU for which they were started, and outlasting the same for outlastFullStorage.
	life, outlasting context.Context
	// growing is held while a volume is resized or a write is tried again, and from the start of a migration until it
	// is rolled back. After any other end, nothing may touch the volume from here again.
	growing sync.Mutex

	mu       sync.Mutex
	problems map[string]error
}

func (r *Runner) drives() disk.Drives { return disk.Drives{Dir: r.opts.Dir, Machine: r.machine} }

// sendAllFiles gives a guest that has yet to start its workload every ConfigMap and Secret.
func (r *Runner) sendAllFiles(ctx context.Context) error {
	for _, d := range r.machine.Disks {
		if d.Kind != runnerapi.Files {
			continue
		}
		if err := r.sendFiles(ctx, d); err != nil {
			return fmt.Errorf("disk %s: %w", d.Name, err)
		}
	}
	return nil
}

func (r *Runner) sendFiles(ctx context.Context, d runnerapi.Disk) error {
	files, err := datadir.Read(d.Source)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("its files are not in %s", d.Source)
	case err != nil:
		return err
	case len(files) < d.MinFiles:
		return nil
	default:
		return r.Agent.SendFiles(ctx, d.Name, files)
	}
}

// keepDisks follows the watched files and the volumes' sizes from now on, until ctx ends.
func (r *Runner) keepDisks(ctx context.Context) {
	if r.upkeep.life == ctx {
		return
	}
	r.upkeep.life = ctx
	r.outlastFullStorage(ctx)
	for i, d := range r.machine.Disks {
		if d.Kind == runnerapi.Files && d.Watch {
			go r.followFiles(ctx, d)
		} else if d.Kind == runnerapi.Volume && !d.ReadOnly {
			go r.followSize(ctx, d, disk.Serial(i))
		}
	}
}

// followFiles begins by sending them, since they may have changed during a boot or a migration.
func (r *Runner) followFiles(ctx context.Context, d runnerapi.Disk) {
	// Without a watch, which a node has only so many of, the files are sent at intervals.
	changed, unwatched := datadir.Watch(ctx, d.Source)
	for ctx.Err() == nil {
		var again <-chan time.Time
		err := r.sendFiles(ctx, d)
		r.noteDisk(ctx, d.Name, err)
		if err != nil || unwatched != nil {
			again = time.After(diskInterval)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

func (r *Runner) followSize(ctx context.Context, d runnerapi.Disk, serial string) {
	for filled := units.Bytes(0); ctx.Err() == nil; {
		desired, changed := r.desired.Subscribe()
		size, err := disk.VolumeSize(d, desired.Capacities[d.Name])
		if size > filled {
			if failed := r.growVolume(ctx, d.Name, serial, size); failed != nil {
				err = failed
			} else {
				filled = size
			}
		}
		r.noteDisk(ctx, d.Name, err)
		select {
		case <-changed:
		case <-time.After(diskInterval):
		case <-ctx.Done():
		}
	}
}

func (r *Runner) growVolume(ctx context.Context, name, serial string, size units.Bytes) error {
	r.upkeep.growing.Lock()
	err := r.process.Get().GrowDrive(ctx, serial, size)
	r.upkeep.growing.Unlock()
	if err == nil {
		_, err = r.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpGrow, Mount: name, DiskSize: size})
	}
	if err != nil {
		return fmt.Errorf("grow to %s: %w", size, err)
	}
	return nil
}

func (r *Runner) noteDisk(ctx context.Context, name string, err error) {
	u := &r.upkeep
	u.mu.Lock()
	defer u.mu.Unlock()
	if ctx.Err() != nil || fmt.Sprint(err) == fmt.Sprint(u.problems[name]) {
		return
	}
	if u.problems == nil {
		u.problems = map[string]error{}
	}
	u.problems[name] = err
	if err == nil {
		delete(u.problems, name)
	}
	var texts []string
	for _, name := range slices.Sorted(maps.Keys(u.problems)) {
		texts = append(texts, fmt.Sprintf("disk %s: %v", name, u.problems[name]))
	}
	r.Observed.Update(func(o *runnerapi.Observed) {
		o.DiskProblem = nil
		if u.problems[stalledDisk] != nil {
			// Whatever else is wrong follows from that, or waits for it.
			o.DiskProblem = &runnerapi.Problem{Reason: runnerapi.ReasonStorageFull, Message: errStalled.Error()}
		} else if texts != nil {
			o.DiskProblem = &runnerapi.Problem{Reason: "FallsShort", Message: clip(strings.Join(texts, "; "))}
		}
	})
}
