package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// guest is what the guest says of itself, and how its client has fared.
type guest struct {
	boot  string
	cpus  int
	total units.Bytes
	// kept is how much of its memory the kernel leaves out of the total.
	kept  units.Bytes
	drops int
}

// check waits until all is at rest, checks the promises, and says what the step has cost.
func (r *run) check(mayCost bool) string {
	r.t.Helper()
	was := r.last
	r.await("the VM to be at rest", func() error {
		ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
		defer cancel()
		return r.atRest(ctx)
	})
	var dropped error
	_, r.last.drops, dropped = r.ledger.state()
	cost := "nothing was lost"
	if r.last.boot != was.boot {
		cost = "the VM restarted"
	} else if r.last.drops != was.drops {
		cost = "the connection was dropped"
	}
	if !mayCost && (r.last.boot != was.boot || r.last.drops != was.drops) {
		r.t.Errorf("%s, which this fault must not cause: the client saw %v", cost, dropped)
	}
	if r.t.Failed() {
		r.t.FailNow()
	}
	return cost
}

func (r *run) atRest(ctx context.Context) error {
	before, _, _ := r.ledger.state()
	vm := &v1.VirtualMachine{}
	out, err := r.bellows(ctx, "get", VM, "-o", "json")
	if err := cmp.Or(err, json.Unmarshal([]byte(out), vm)); err != nil {
		return err
	}
	s := vm.Status
	if s.Phase != v1.Running || s.Reason() != "Running" || s.ObservedGeneration != vm.Generation {
		if r.Revive != nil && (!s.Phase.Live() || s.Asleep()) {
			r.Revive(ctx)
		}
		return fmt.Errorf("it is %s: %v", s.Phase, s.Conditions)
	}
	if runners, qemus := r.processes(runnerName), r.processes(qemuName); len(runners) != 1 || len(qemus) != 1 {
		return fmt.Errorf("there are the runners %v and the QEMUs %v", runners, qemus)
	}
	for _, d := range r.Daemons {
		if pids := r.processes(d.Program); len(pids) < d.AtLeast {
			return fmt.Errorf("%s runs only as %v", d.Program, pids)
		}
	}
	if err := r.AtRest(ctx, vm); err != nil {
		return err
	}
	if err := r.sizeIsTrue(ctx, vm); err != nil {
		return err
	}
	if err := r.ledger.audit(ctx); errors.Is(err, errLost) {
		r.t.Fatal(err)
	} else if err != nil {
		return err
	}
	if now, _, dropped := r.ledger.state(); len(now) < len(before)+2 {
		return errors.Join(errors.New("the client does not commit"), dropped)
	}
	err = r.checkHoldings(runnerName, true)
	for _, d := range r.Daemons {
		err = cmp.Or(err, r.checkHoldings(d.Program, d.HasFailpoints))
	}
	return err
}

// sizeIsTrue compares status with the guest, and with the spec unless status says why they differ.
func (r *run) sizeIsTrue(ctx context.Context, vm *v1.VirtualMachine) error {
	g, s, spec := &r.last, vm.Status, vm.Spec.Guest
	out, err := r.bellows(ctx, "exec", VM, "--", "sh", "-c",
		"read b </proc/sys/kernel/random/boot_id; read _ m _ </proc/meminfo; echo $b $m; nproc")
	if err != nil {
		return err
	}
	if _, err := fmt.Sscan(out, &g.boot, &g.total, &g.cpus); err != nil {
		return err
	}
	memory := units.Bytes(s.MemorySize.Value())
	g.total *= units.KiB
	g.kept = cmp.Or(g.kept, memory-g.total)
	if off := memory - g.kept - g.total; g.cpus != s.CPUs.Milli().VCPUs() || max(off, -off) > units.MiB {
		return fmt.Errorf("status has %s CPUs and %s, and the guest %+v", s.CPUs, memory, *g)
	}
	if (s.CPUs != spec.CPUs.Use || memory != spec.Memory(spec.MemorySlots.Use)) &&
		meta.FindStatusCondition(s.Conditions, v1.ConditionResizeFailed) == nil {
		return fmt.Errorf("it has %s CPUs and %s, which is not what the spec asks, and no reason: %v",
			s.CPUs, memory, s.Conditions)
	}
	return nil
}
