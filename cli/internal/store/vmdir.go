// Package store owns what one host keeps under $BELLOWS_HOME: VMs and named volumes.
//
// A VM is the directory vms/NAME:
//
//	vm.json            the Record
//	vm.json.last       room for the last Record of a VM that runs
//	base.qcow2         the image, as a hard link that outlives the image's name
//	runners/N/         the directory of runner N; the newest with a root disk has the VM's
//	files/DISK/        the files of a ConfigMap
//	secret-DISK        an empty mark that the disk was given a Secret, which is kept in memory
//	workload.log       the workload's output; workload.log.1 is the part before it
//	bellows.log        the supervisor's and the runners' own logs
//	lock               held for as long as a supervisor runs or a command changes the VM
//	supervisor.sock    the supervisor's socket
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/internal/cpulimit"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// VMDir is the directory of one VM.
type VMDir string

// FindVM returns the directory of an existing VM.
func FindVM(home, name string) (VMDir, error) {
	d := VMDir(filepath.Join(home, "vms", name))
	if _, err := os.Stat(d.path(recordFile)); len(validation.IsDNS1123Subdomain(name)) > 0 ||
		errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no VM named %q: bellows ls lists them", name)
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
	return fmt.Errorf("a VM named %[1]q exists: bellows start %[1]s starts it again, and bellows rm %[1]s removes it",
		name)
}

// CreateVM makes a VM's directory, all at once or not at all, and returns it locked.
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
	draft := VMDir(temp)
	lock, err := draft.Lock()
	if err != nil {
		return "", nil, err
	}
	d := VMDir(filepath.Join(vms, record.VM.Name))
	err = errors.Join(linkOrCopy(image, draft.Base()),
		os.WriteFile(draft.Base()+runnerapi.DigestSuffix, []byte(digest), 0o600), draft.Save(record))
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
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Sync(), out.Close())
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

// Base returns the path of the VM's image.
func (d VMDir) Base() string { return d.path("base.qcow2") }

// BaseDigest is that of the image, or "" if it cannot be read.
func (d VMDir) BaseDigest() string {
	digest, _ := os.ReadFile(d.Base() + runnerapi.DigestSuffix)
	return string(digest)
}

// Socket returns the path of the supervisor's socket.
func (d VMDir) Socket() string { return d.path("supervisor.sock") }

// OwnLog returns the path of the supervisor's and the runners' logs.
func (d VMDir) OwnLog() string { return d.path("bellows.log") }

// Runner returns the directory of a runner.
func (d VMDir) Runner(n int) string { return filepath.Join(d.path("runners"), strconv.Itoa(n)) }

// RunnerName is what stands for a runner in status.podName.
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

// Settle returns the runner whose directory holds the VM's disk, and removes the others. No
// runner may be running. A migration's target names its disk at the commit, before the
// guest runs, so this is right whenever the runners were killed.
func (d VMDir) Settle() (int, error) {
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

// RootDisk returns the path of the VM's root disk. No runner may be running. The error wraps
// fs.ErrNotExist if the VM has never booted.
func (d VMDir) RootDisk() (string, error) {
	holder, err := d.Settle()
	if err != nil {
		return "", err
	}
	disk := filepath.Join(d.Runner(holder), runnerapi.RootDiskFile)
	_, err = os.Stat(disk)
	return disk, err
}
