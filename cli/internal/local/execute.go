package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/events"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// ExecuteOptions are the options of Execute.
type ExecuteOptions struct {
	// Timeout bounds each wait for a VM. Zero is no limit.
	Timeout time.Duration
	// NoWait does not wait for the VMs to be ready, but still for those that others depend on.
	NoWait bool
	// AwaitUpdate returns when a running VM has acted on the changed fields of a new spec.
	AwaitUpdate func(before, requested *v1.VirtualMachine, changed []string) error
	// Progress gets a line as each VM is changed, and as it becomes ready.
	Progress io.Writer
}

type execution struct {
	Host
	ExecuteOptions
	plan *Plan
}

// Execute carries out a plan, one VM after another, and records in its steps how far it got. It stops at the first
// failure, and reverts nothing but a change in place that failed: the same file can be applied again.
func (h Host) Execute(ctx context.Context, plan *Plan, o ExecuteOptions) error {
	e := execution{h, o, plan}
	wanted := slices.DeleteFunc(slices.Clone(plan.Steps), func(s *Step) bool { return s.next.VM == nil })
	for _, s := range wanted {
		if err := e.step(ctx, s); err != nil {
			return err
		}
	}
	for _, s := range wanted {
		if o.NoWait {
			break
		}
		if err := e.await(ctx, s, backend.Ready); err != nil {
			return err
		}
	}
	// These go last, so that a failure leaves them.
	for _, s := range plan.Steps {
		if s.Action != ActionRemove {
			continue
		}
		if err := e.prune(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (e execution) say(name, format string, args ...any) {
	fmt.Fprintf(e.Progress, "%s: %s\n", name, fmt.Sprintf(format, args...))
}

// on returns a host that acts only on the VM that the step was planned for.
func (e execution) on(s *Step) Host {
	h := e.Host
	if s.current.VM != nil {
		h.uid = s.current.VM.UID
	}
	return h
}

func (e execution) step(ctx context.Context, s *Step) (err error) {
	if s.starts() {
		err = e.prepareStart(ctx, s)
	}
	switch {
	case err != nil:
	case s.Action == ActionCreate:
		err = e.create(ctx, s)
	default:
		err = e.change(ctx, s)
	}
	return err
}

// prepareStart waits for a VM's dependencies, and stops the VMs that have its ports or volumes and are to stop anyway.
func (e execution) prepareStart(ctx context.Context, s *Step) error {
	for _, d := range s.dependencies() {
		other := &Step{Name: d.Name}
		if i := slices.IndexFunc(e.plan.Steps, func(o *Step) bool { return o.Name == d.Name }); i >= 0 {
			other = e.plan.Steps[i]
		} else if e.plan.isRollback {
			continue
		}
		if err := e.await(ctx, other, d.Until); err != nil {
			return err
		}
	}
	for _, o := range e.plan.Steps {
		if o == s || o.Done || !o.stops() || contested(s.next.VM, o.current.VM) == "" {
			continue
		}
		e.say(o.Name, "stopping, as %s needs %s", s.Name, contested(s.next.VM, o.current.VM))
		if err := e.on(o).Stop(ctx, o.Name, false); err != nil {
			return err
		}
	}
	return nil
}

func (e execution) await(ctx context.Context, s *Step, state backend.State) error {
	if s.State == state || s.State == backend.Completed {
		return nil
	}
	// A job that others wait for is not done when it is ready.
	if slices.ContainsFunc(e.plan.Steps, func(o *Step) bool { return o.awaitsCompletionOf(s) }) && state == backend.Ready {
		state = backend.Completed
	}
	// An unchanged VM too may have been failing only for lack of one that has now started.
	goal := backend.Goal{State: state, Timeout: e.Timeout, JustStarted: slices.ContainsFunc(e.plan.Steps, (*Step).starts)}
	vm, err := backend.Wait(ctx, e.on(s), s.Name, goal)
	if err != nil || state == backend.Running {
		return err
	}
	s.State = backend.Reached(vm)
	if s.starts() {
		e.say(s.Name, "%s", s.State)
	}
	return nil
}

func (e execution) create(ctx context.Context, s *Step) error {
	created, err := e.Create(ctx, store.Record{VM: s.next.VM.DeepCopy()}, e.plan.sources, e.Progress)
	if err != nil {
		return fmt.Errorf("VM %q is not created: %w", s.Name, err)
	}
	s.Done = true
	e.say(s.Name, "created")
	dir, err := created.find(s.Name)
	if err != nil {
		return err
	}
	return dir.SetProject(e.plan.Project)
}

func (e execution) change(ctx context.Context, s *Step) error {
	h := e.on(s)
	dir, err := h.find(s.Name)
	if err != nil {
		return err
	}
	lock, err := dir.LockRevisions()
	if err != nil {
		return err
	}
	defer lock.Close()
	_, now, err := h.currentRevision(ctx, s.Name)
	if err != nil {
		return err
	}
	if fields, _ := compare(s.current.VM, withSpecOf(s.current.VM, now.VM)); len(fields) > 0 ||
		!equality.Semantic.DeepEqual(now.Files, s.current.Files) {
		return fmt.Errorf("VM %q was changed by another command meanwhile, and is left as it is: try again", s.Name)
	}
	if e.plan.Project != "" {
		err = dir.SetProject(e.plan.Project)
	}
	switch {
	case err != nil:
	case s.swaps():
		// Once the VM is asked to stop, a Ctrl-C must not leave it stopped.
		err = e.restart(context.WithoutCancel(ctx), s)
	case len(s.Differences) > 0:
		err = e.update(ctx, dir, s)
	}
	if err == nil && s.Action == ActionStart && !s.swaps() {
		err = h.Start(ctx, s.Name, nil, e.Progress)
	}
	if err != nil {
		return err
	}
	s.Done = true
	if len(s.Differences) > 0 {
		h.AddEvent(s.Name, e.event(s))
	}
	done := map[Action]string{ActionUpdate: "changed in place", ActionRestart: "restarted", ActionStart: "started"}
	if text := done[s.Action]; text != "" {
		e.say(s.Name, "%s", text)
	}
	return nil
}

// event names only the fields, since their values may be private.
func (e execution) event(s *Step) events.Event {
	var fields []string
	for _, d := range s.Differences {
		fields = append(fields, d.Field)
	}
	if e.plan.isRollback {
		return events.Normal(events.RolledBack, "rollback has changed %s", strings.Join(fields, ", "))
	}
	return events.Normal(events.Applied, "apply has changed %s", strings.Join(fields, ", "))
}

func (e execution) update(ctx context.Context, dir store.VMDir, s *Step) error {
	u := Update{Before: s.current.VM, Sources: e.plan.sources, files: s.next.Files}
	if len(s.changed) > 0 {
		u.After = s.next.VM
		u.Await = func(requested *v1.VirtualMachine) error { return e.AwaitUpdate(s.current.VM, requested, s.changed) }
	}
	if _, err := e.Update(ctx, u); err != nil {
		return fmt.Errorf("VM %q is not changed: %w", s.Name, err)
	}
	// A volume that has only grown leaves nothing to return to.
	if len(s.changed)+len(fileDifferences(s.current, s.next)) == 0 {
		return nil
	}
	return dir.SetPrevious(s.current)
}

// restart stops a VM, and starts it with its next revision. If that cannot be stored, it starts it as it was.
func (e execution) restart(ctx context.Context, s *Step) error {
	h := e.on(s)
	if s.stops() {
		e.say(s.Name, "stopping")
	}
	stop := func(c supervisor.Client) (bool, error) {
		_ = c.Dir.Hold() // If the host goes down before the start, its boot makes up for that.
		return false, c.Stop(ctx, false)
	}
	return h.withVM(ctx, s.Name, stop, func(dir store.VMDir, lock *os.File) error {
		failed := e.swap(ctx, dir, s)
		if failed != nil && (!s.stops() || dir.Swapping()) {
			return failed
		}
		record, err := dir.Load()
		if err == nil {
			err = h.start(ctx, dir, lock, record, e.Progress)
		}
		if err != nil {
			err = fmt.Errorf("VM %q did not start: %w", s.Name, err)
		}
		return errors.Join(failed, err)
	})
}

func (e execution) swap(ctx context.Context, dir store.VMDir, s *Step) error {
	record, err := dir.Load()
	if err == nil {
		err = provision(s.claims)
	}
	if err == nil && s.next.Root != nil && !record.DisposableRoot {
		var copied store.Volume
		copied, err = e.copyRootDisk(ctx, dir)
		if err == nil && copied != "" {
			e.say(s.Name, "its root disk is kept as the volume %s, until bellows volume rm", copied.Name())
		}
	}
	if err == nil {
		err = dir.Swap(s.current, s.next)
	}
	if err != nil && !dir.Swapping() {
		return fmt.Errorf("VM %q is not changed: %w", s.Name, err)
	}
	s.Done = true
	return err
}

func (e execution) prune(ctx context.Context, s *Step) error {
	h := e.on(s)
	if err := h.Stop(ctx, s.Name, false); err != nil {
		return err
	}
	kept, err := h.Remove(ctx, s.Name, RemoveOptions{})
	if err != nil {
		return err
	}
	s.Done = true
	e.say(s.Name, "removed")
	if kept.RootDisk != "" {
		e.say(s.Name, "its root disk is kept as the volume %s, until bellows volume rm", kept.RootDisk.Name())
	}
	for _, d := range s.current.VM.Spec.Disks {
		if name := d.ClaimName(s.Name); name != "" {
			e.say(s.Name, "its data stays in the volume %s, until bellows volume rm", name)
		}
	}
	return nil
}
