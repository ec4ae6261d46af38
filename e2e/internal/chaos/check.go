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

// guest is what the guest reports, and how many connections its client has lost.
type guest struct {
	boot  string
	cpus  int
	total units.Bytes
	// reserved is how much of its memory the kernel leaves out of the total.
	reserved units.Bytes
	drops    int
}

// check waits until everything has settled, checks the guarantees, and returns what the step disrupted.
func (r *run) check(mayDisrupt bool) string {
	r.t.Helper()
	was := r.last
	r.await("the VM to settle", func() error {
		ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
		defer cancel()
		return r.settled(ctx)
	})
	var dropped error
	_, r.last.drops, dropped = r.client.state()
	cost := "nothing was lost"
	if r.last.boot != was.boot {
		cost = "the VM restarted"
	} else if r.last.drops != was.drops {
		cost = "the connection was dropped"
	}
	if !mayDisrupt && (r.last.boot != was.boot || r.last.drops != was.drops) {
		r.t.Errorf("%s, which this fault must not cause: the client saw %v", cost, dropped)
	}
	if r.t.Failed() {
		r.t.FailNow()
	}
	return cost
}

func (r *run) settled(ctx context.Context) error {
	before, _, _ := r.client.state()
	vm := &v1.VirtualMachine{}
	out, err := r.bellows(ctx, "get", VM, "-o", "json")
	if err := cmp.Or(err, json.Unmarshal([]byte(out), vm)); err != nil {
		return err
	}
	s := vm.Status
	if s.Phase != v1.Running || s.Reason() != "Running" || s.ObservedGeneration != vm.Generation {
		if r.Restart != nil && (!s.Phase.Live() || s.Asleep()) {
			r.Restart(ctx)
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
	if err := r.Settled(ctx, vm); err != nil {
		return err
	}
	if err := r.checkSize(ctx, vm); err != nil {
		return err
	}
	if err := r.client.audit(ctx); errors.Is(err, errLost) {
		r.t.Fatal(err)
	} else if err != nil {
		return err
	}
	if now, _, dropped := r.client.state(); len(now) < len(before)+2 {
		return errors.Join(errors.New("the client does not commit"), dropped)
	}
	err = r.checkLeaks(runnerName, true)
	for _, d := range r.Daemons {
		err = cmp.Or(err, r.checkLeaks(d.Program, d.HasFailpoints))
	}
	return err
}

// checkSize compares status with the guest, and with the spec unless status says why they differ.
func (r *run) checkSize(ctx context.Context, vm *v1.VirtualMachine) error {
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
	g.reserved = cmp.Or(g.reserved, memory-g.total)
	if off := memory - g.reserved - g.total; g.cpus != s.CPUs.Milli().VCPUs() || max(off, -off) > units.MiB {
		return fmt.Errorf("status has %s CPUs and %s, and the guest %+v", s.CPUs, memory, *g)
	}
	if (s.CPUs != spec.CPUs.Use || memory != spec.Memory(spec.MemorySlots.Use)) &&
		meta.FindStatusCondition(s.Conditions, v1.ConditionResizeFailed) == nil {
		return fmt.Errorf("it has %s CPUs and %s, which is not what the spec asks, and no reason: %v",
			s.CPUs, memory, s.Conditions)
	}
	return nil
}
