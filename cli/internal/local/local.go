// Package local is the backend of the commands for one host. A VM that runs is asked
// through its supervisor; one that does not is read from its directory.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"os"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/sockets"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Host is the VMs in one $BELLOWS_HOME.
type Host struct {
	Home string
	// uid, unless empty, is that of the only VM that is acted on.
	uid types.UID
}

// Only returns a host that acts on the VM that has the name now, and not on a later one of that name.
func (h Host) Only(name string) Host {
	dir, err := store.FindVM(h.Home, name)
	if err != nil || h.uid != "" {
		return h
	}
	record, err := dir.Load()
	if err == nil {
		h.uid = record.VM.UID
	}
	return h
}

func (h Host) find(name string) (store.VMDir, error) {
	dir, err := store.FindVM(h.Home, name)
	if err != nil || h.uid == "" {
		return dir, err
	}
	record, err := dir.Load()
	if err != nil {
		_, gone := store.FindVM(h.Home, name)
		return "", cmp.Or(gone, err)
	}
	return dir, backend.CheckSame(h.uid, record.VM)
}

func (h Host) client(dir store.VMDir) supervisor.Client {
	return supervisor.Client{Dir: dir, UID: h.uid}
}

// Watch yields a VM, and again at each change, until it has ended.
func (h Host) Watch(ctx context.Context, name string) iter.Seq2[*v1.VirtualMachine, error] {
	return func(yield func(*v1.VirtualMachine, error) bool) {
		h := h.Only(name)
		for {
			dir, err := h.find(name)
			if err != nil {
				yield(nil, err)
				return
			}
			if !dir.Locked() {
				vm, err := atRest(dir)
				if err == nil {
					err = backend.CheckSame(h.uid, vm)
				}
				yield(vm, err)
				return
			}
			record, _ := dir.Load()
			for vm, err := range h.client(dir).Watch(ctx) {
				if err == nil {
					record.Annotate(vm)
				}
				if !errors.Is(err, supervisor.ErrGone) && (!yield(vm, err) || err != nil || vm.Status.Phase.Ended()) {
					return
				}
			}
			// A supervisor is coming or going.
			if err := store.Pause(ctx); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// reasonUnattended is why a VM that sleeps with no supervisor is not available.
const reasonUnattended = "SupervisorLost"

// atRest returns a VM that has no supervisor.
func atRest(dir store.VMDir) (*v1.VirtualMachine, error) {
	record, err := dir.Load()
	if err != nil {
		return nil, err
	}
	if since := dir.AsleepSince(); !since.IsZero() && !record.VM.Status.Phase.Ended() {
		vm := record.VM
		supervisor.MarkEnded(vm, &runnerapi.Result{
			Reason: reasonUnattended,
			Message: fmt.Sprintf("the VM sleeps, but its supervisor was killed or the host went down, "+
				"so no client can wake it: run bellows resume %s", vm.Name),
		})
		vm.Status.Phase, vm.Status.Sleep = v1.Sleeping, &v1.SleepStatus{Since: new(metav1.NewTime(since))}
	} else if !record.VM.Status.Phase.Ended() {
		supervisor.MarkEnded(record.VM, &runnerapi.Result{
			Reason: runnerapi.ReasonRunnerLost,
			Message: fmt.Sprintf("the VM's supervisor was killed, or the host went down; its disk is kept, and its log is %s",
				dir.OwnLog()),
		})
	}
	return record.VM, nil
}

// Get returns a VM.
func (h Host) Get(ctx context.Context, name string) (*v1.VirtualMachine, error) {
	for vm, err := range h.Watch(ctx, name) {
		return vm, err
	}
	return nil, supervisor.ErrGone
}

// Apply changes a VM's spec. A stopped VM has the change when it next starts. For a sleep or wake request,
// a suspended VM that has lost its supervisor gets a new one first.
func (h Host) Apply(ctx context.Context, name string, change backend.Change) (*v1.VirtualMachine, error) {
	if _, ok := change.(backend.SleepChange); ok {
		h = h.Only(name)
		vm, err := h.Get(ctx, name)
		if err == nil && vm.Status.Reason() == reasonUnattended {
			err = h.Start(ctx, name, nil, io.Discard)
		}
		if err != nil {
			return nil, err
		}
	}
	return h.amend(ctx, name, change)
}

func (h Host) amend(ctx context.Context, name string, how backend.Change) (vm *v1.VirtualMachine, err error) {
	err = h.eitherWay(ctx, name,
		func(c supervisor.Client) (done bool, err error) {
			vm, err = c.Change(ctx, how)
			return true, err
		},
		func(dir store.VMDir, _ *os.File) error {
			record, err := dir.Load()
			if err != nil {
				return err
			}
			err = supervisor.Amend(record.VM, how)
			if err == nil {
				err = dir.Save(record)
			}
			if err != nil {
				return err
			}
			vm, err = atRest(dir)
			return err
		})
	return vm, err
}

// eitherWay calls stopped with the VM's lock if it can get that, and otherwise asks the
// supervisor that has it. It tries again while a supervisor comes or goes, and until running
// says that it is done.
func (h Host) eitherWay(
	ctx context.Context, name string, running func(supervisor.Client) (bool, error),
	stopped func(store.VMDir, *os.File) error,
) error {
	h = h.Only(name)
	for {
		dir, err := h.find(name)
		if err != nil {
			return err
		}
		lock, err := dir.Lock()
		if err == nil {
			defer lock.Close()
			// Only with the lock can the VM no longer be replaced.
			_, err = h.find(name)
			if err != nil {
				return err
			}
			return stopped(dir, lock)
		} else if !errors.Is(err, store.ErrLocked) {
			return err
		}
		if done, err := running(h.client(dir)); !errors.Is(err, supervisor.ErrGone) && (done || err != nil) {
			return err
		}
		if err := store.Pause(ctx); err != nil {
			return err
		}
	}
}

// Migrate moves a VM to a new runner, and yields the migration at each change. Leaving the
// loop cancels it.
func (h Host) Migrate(
	ctx context.Context, m *v1.VirtualMachineMigration,
) iter.Seq2[*v1.VirtualMachineMigration, error] {
	dir, err := h.find(m.Spec.VMName)
	if err != nil {
		return func(yield func(*v1.VirtualMachineMigration, error) bool) { yield(nil, err) }
	}
	return h.client(dir).Migrate(ctx, m)
}

// Logs writes a workload's output. With follow it goes on until the VM has stopped.
func (h Host) Logs(ctx context.Context, name string, out io.Writer, follow bool) error {
	dir, err := h.find(name)
	if err != nil {
		return err
	}
	return dir.CopyLog(ctx, out, follow)
}

// Runner returns the way to the runner that has a VM.
func (h Host) Runner(vm *v1.VirtualMachine) runnerapi.Dialer {
	h.uid = vm.UID
	return func(ctx context.Context) (net.Conn, error) {
		dir, err := h.find(vm.Name)
		if err != nil {
			return nil, err
		}
		if vm.Status.Reason() == reasonUnattended {
			return nil, errors.New(meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionAvailable).Message)
		}
		return sockets.DialUnix(ctx, dir.RunnerSocket(vm.Status.PodName))
	}
}
