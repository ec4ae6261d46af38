// Package store owns what one host keeps under $BELLOWS_HOME: VMs, named volumes and Secrets.
//
// A VM is the directory vms/NAME:
//
//	vm.json            the Record
//	vm.json.last       space reserved for the final Record of a running VM
//	intent.json        the Intent
//	base.qcow2         the image, as a hard link that outlives the image's name
//	base.img           takes its place in a VM that was created from a snapshot: a hard link to that root disk
//	restore-ID/        hard links to the files of the snapshot that is being restored
//	runners/N/         the directory of runner N; the newest with a root disk holds the VM's disk
//	files/DISK/        the VM's copy of a ConfigMap or Secret, for a disk or for variables
//	files/DISK.follows an empty marker that the host's Secret replaces that copy
//	files/repository.json  the settings for scheduled backups
//	previous/          the Revision before the last apply, laid out like this directory
//	swap/              a Swap that is committed and not finished: the revisions previous and next
//	revision.lock      held while an apply or a rollback changes the VM
//	project            the name of the project that was last applied to the VM
//	workload.log       the workload's output; workload.log.1 is the part before it
//	workload.log.times when its lines were written; workload.log.1.times is the same for that part
//	events.jsonl       the VM's history
//	bellows.log        the supervisor's and the runners' own logs
//	lock               held for as long as a supervisor runs or a command changes the VM
//	supervisor.sock    the supervisor's socket
//
// A named volume stands in for a PersistentVolumeClaim and outlives VMs. It is the directory volumes/NAME:
//
//	volume.json        its size
//	data/              the contents of a claim in Filesystem mode
//	lock               held by each running VM that uses it
//
// A private network is the directory networks/NAME, in which running VMs find each other. moves/ID is a Receipt.
// watcher is the WatcherDir.
package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/internal/cpulimit"
	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// VMDir is the directory of one VM.
type VMDir string

// These are wrapped by the errors of FindVM and CheckNameFree.
var (
	ErrNoVM     = errors.New("there is no VM")
	ErrVMExists = errors.New("exists")
)

// FindVM returns the directory of an existing VM.
func FindVM(home, name string) (VMDir, error) {
	d := VMDir(filepath.Join(home, "vms", name))
	_, err := os.Stat(d.path(recordFile))
	if len(validation.IsDNS1123Subdomain(name)) > 0 || errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%w named %q: bellows ls lists them", ErrNoVM, name)
	} else if err != nil {
		return "", err
	}
	return d, nil
}

// ListVMs returns the directories of all VMs, in the order of their names.
func ListVMs(home string) ([]VMDir, error) {
	entries, err := os.ReadDir(filepath.Join(home, "vms"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var dirs []VMDir
	for _, e := range entries {
		if d, err := FindVM(home, e.Name()); err == nil {
			dirs = append(dirs, d)
		}
	}
	return dirs, nil
}

// CheckNameFree fails if a VM has that name.
func CheckNameFree(home, name string) error {
	if _, err := FindVM(home, name); err != nil {
		return nil //nolint:nilerr // Not finding one is the point.
	}
	return fmt.Errorf("a VM named %[1]q %[2]w (see bellows get %[1]s): choose another name, or remove it first",
		name, ErrVMExists)
}

// CreateVM atomically creates a VM's directory, and returns it locked.
func CreateVM(home string, record Record, image, digest string) (VMDir, *os.File, error) {
	vms := filepath.Join(home, "vms")
	if err := os.MkdirAll(vms, 0o700); err != nil {
		return "", nil, err
	}
	temp, err := os.MkdirTemp(vms, ".new-")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(temp)
	staging := VMDir(temp)
	lock, err := staging.Lock()
	if err != nil {
		return "", nil, err
	}
	d := VMDir(filepath.Join(vms, record.VM.Name))
	err = errors.Join(staging.linkBase(image, digest), staging.Save(record))
	if err == nil {
		err = os.Rename(temp, string(d))
		if err != nil {
			err = cmp.Or(CheckNameFree(home, record.VM.Name), err)
		}
	}
	if err == nil {
		err = atomicfile.SyncDir(vms)
	}
	if err != nil {
		lock.Close()
		return "", nil, err
	}
	return d, lock, nil
}

func linkOrCopy(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	size, err := in.Seek(0, io.SeekEnd)
	if err == nil {
		err = snapstore.WriteExtents(out, snapstore.NonZero(snapstore.FileExtents(context.Background(), in)))
	}
	return errors.Join(err, out.Truncate(size), out.Sync(), out.Close())
}

// Remove deletes the VM. The caller holds its lock.
func (d VMDir) Remove() error {
	for _, n := range d.runners() {
		if err := cpulimit.Release(d.Runner(n)); err != nil {
			return err
		}
	}
	if err := d.removeSecrets(); err != nil {
		return err
	}
	return removeDir(string(d))
}

func (d VMDir) path(name string) string { return filepath.Join(string(d), name) }

// Name returns the VM's name.
func (d VMDir) Name() string { return filepath.Base(string(d)) }

const imageBase, snapshotBase = "base.qcow2", "base" + runnerapi.RawSuffix

// Base returns the path of the VM's image.
func (d VMDir) Base() string {
	if _, err := os.Stat(d.path(snapshotBase)); err == nil {
		return d.path(snapshotBase)
	}
	return d.path(imageBase)
}

// BaseDigest returns the image's digest, or "" if it cannot be read.
func (d VMDir) BaseDigest() string {
	digest, _ := os.ReadFile(d.Base() + runnerapi.DigestSuffix)
	return string(digest)
}

// Socket returns the path of the supervisor's socket.
func (d VMDir) Socket() string { return d.path("supervisor.sock") }

// MoveSocket returns the path of the socket from which a supervisor takes its stream to another host.
func (d VMDir) MoveSocket(id string) string { return d.path("move-" + id + ".sock") }

// NetworkDir returns the directory of a private network.
func NetworkDir(home, name string) string { return filepath.Join(home, "networks", name) }

// SupervisorLog returns the path of the log of the supervisor and its runners.
func (d VMDir) SupervisorLog() string { return d.path("bellows.log") }

// OpenSupervisorLog opens that log for appending.
func (d VMDir) OpenSupervisorLog() (*os.File, error) {
	return os.OpenFile(d.SupervisorLog(), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
}

// Runner returns the directory of a runner.
func (d VMDir) Runner(n int) string { return filepath.Join(d.path("runners"), strconv.Itoa(n)) }

// RunnerName returns the name of a runner in status.podName.
func (d VMDir) RunnerName(n int) string { return fmt.Sprintf("%s-%d", d.Name(), n) }

// RunnerSocket returns the socket of the runner with that RunnerName.
func (d VMDir) RunnerSocket(name string) string {
	n, _ := strconv.Atoi(strings.TrimPrefix(name, d.Name()+"-"))
	return filepath.Join(d.Runner(n), runnerapi.SocketFile)
}

func (d VMDir) runners() (numbers []int) {
	entries, _ := os.ReadDir(d.path("runners"))
	for _, e := range entries {
		if n, err := strconv.Atoi(e.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// KeepRunnerWithDisk returns the runner whose directory holds the VM's disk, and removes the other
// directories. No runner may be running. A migration's target renames its disk into place at the commit
// point, before the guest runs there, so the result is right no matter when the runners were killed.
func (d VMDir) KeepRunnerWithDisk() (int, error) {
	numbers, holder := d.runners(), 1
	for _, n := range numbers {
		if _, err := os.Stat(filepath.Join(d.Runner(n), runnerapi.RootDiskFile)); err == nil {
			holder = n
		} else if !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
	}
	for _, n := range numbers {
		err := cpulimit.Release(d.Runner(n))
		if err == nil && n != holder {
			err = os.RemoveAll(d.Runner(n))
		}
		if err != nil {
			return 0, err
		}
	}
	return holder, nil
}

// RootDisk returns the VM's root disk. No runner may be running. The error wraps
// fs.ErrNotExist if the VM has never booted.
func (d VMDir) RootDisk() (Disk, error) {
	holder, err := d.KeepRunnerWithDisk()
	if err != nil {
		return Disk{}, err
	}
	disk := Disk{File: filepath.Join(d.Runner(holder), runnerapi.RootDiskFile), Base: d.Base()}
	_, err = os.Stat(disk.File)
	return disk, err
}

// SuspendedSince returns when the VM's snapshot was saved, or zero if there is none.
func (d VMDir) SuspendedSince() (since time.Time) {
	for _, n := range d.runners() {
		if info, err := os.Stat(filepath.Join(d.Runner(n), runnerapi.SleepFile)); err == nil {
			since = info.ModTime()
		}
	}
	return since
}

// PowerOff is like KeepRunnerWithDisk, but also deletes any snapshot, so that the VM next boots from its disks.
func (d VMDir) PowerOff() (int, error) {
	holder, err := d.KeepRunnerWithDisk()
	for _, name := range []string{runnerapi.SleepFile, runnerapi.SleepMemoryFile, runnerapi.ScratchDir} {
		err = errors.Join(err, os.RemoveAll(filepath.Join(d.Runner(holder), name)))
	}
	return holder, err
}

// removeDir renames a directory to a hidden name before deleting it, so that it is never seen half deleted. Leftovers
// of an interrupted removal are deleted by the next removal of the same name.
func removeDir(dir string) error {
	// Use a hash, because the name may already have the maximum length of a file name.
	hidden := filepath.Join(filepath.Dir(dir), fmt.Sprintf(".removed-%.8x", sha256.Sum256([]byte(filepath.Base(dir)))))
	if err := errors.Join(os.RemoveAll(hidden), os.Rename(dir, hidden)); err != nil {
		return err
	}
	return os.RemoveAll(hidden)
}
