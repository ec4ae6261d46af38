// Package tour is the demo: its steps, the checks after each, and how they are shown.
package tour

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/pgbench"
	"github.com/bellows-vm/bellows/internal/fixture"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// name is that of both the image and the VM.
const name = "postgres"

// step is a bellows command, and the size that the guest must have after it.
type step struct {
	label, title string
	args         []string
	vcpus        int
	memory       units.Bytes
}

var (
	boot = step{
		"boot", "Boot it with 1 CPU and 512 MiB",
		[]string{"run", name, "-d", "--cpus", "0.5:1:4", "--memory", "512Mi:4Gi", "-p", "0:5432"}, 1, 512 * units.MiB,
	}
	underLoad = []step{
		{"grow", "Grow it to 3 CPUs and 2 GiB", []string{"scale", name, "--cpus", "3", "--memory", "2Gi"}, 3, 2 * units.GiB},
		{"migrate", "Move it to a new QEMU, memory and disk", []string{"migrate", name}, 3, 2 * units.GiB},
		{"shrink", "Shrink it to half a CPU and 512 MiB", []string{"scale", name, "--cpus", "0.5", "--memory", "512Mi"}, 1, 512 * units.MiB},
	}
)

// kernelReserve bounds the memory that a guest's kernel leaves out of MemTotal.
const kernelReserve = 128 * units.MiB

type tour struct {
	host   *host.Host
	screen screen
}

// Run runs the demo with the programs in bin. When ctx ends it stops and cleans up, and
// fails only if the clean-up does.
func Run(ctx context.Context, bin string, out *os.File) error {
	h, err := host.New(bin)
	if err != nil {
		return err
	}
	t := tour{h, newScreen(out)}
	if err = t.run(ctx); ctx.Err() != nil {
		t.screen.paragraph("Interrupted.")
		err = nil
	}
	// Out of the terminal's reach, or a second Ctrl-C would interrupt `bellows rm`.
	h.Wrapper = []string{"setsid"}
	if leftover := h.Close(); leftover != nil {
		return errors.Join(err, fmt.Errorf("clean up: %w", leftover))
	}
	t.screen.note("The VM and its image have been removed.")
	return err
}

func (t tour) run(ctx context.Context) error {
	if err := t.makeImage(ctx); err != nil {
		return err
	}
	if err := t.take(ctx, boot); err != nil {
		return err
	}
	client, err := t.connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()

	var spans []span
	for _, s := range underLoad {
		began := time.Now()
		if err := t.take(ctx, s); err != nil {
			return err
		}
		// A step has worked only when the client goes on working after it.
		if err := client.AwaitCommits(ctx); err != nil {
			return err
		}
		spans = append(spans, span{s.label, began, time.Now()})
	}
	seen, err := client.Stop()
	if err != nil {
		return err
	}
	vm, err := t.host.Get(ctx, name)
	if err != nil {
		return err
	}
	t.screen.summary(seen, spans)
	t.screen.machine(vm.Status.Machine)
	if meta.IsStatusConditionTrue(vm.Status.Conditions, v1.ConditionCPULimitNotEnforced) {
		t.screen.note("The half CPU was a whole one: holding a VM to a fraction needs a cgroup.")
	}
	if seen.Failed > 0 {
		return fmt.Errorf("%d transactions failed", seen.Failed)
	}
	return nil
}

func (t tour) makeImage(ctx context.Context) error {
	source, err := fixture.PostgresImage(ctx, t.screen.out)
	if err != nil {
		return err
	}
	t.screen.begin("Make a VM image from a Postgres container image", "vm-builder", "--dst", name, "--src", source)
	began := time.Now()
	if err := t.host.BuildImage(ctx, source, name); err != nil {
		return err
	}
	t.screen.done(time.Since(began), "stored as "+name)
	return nil
}

// take runs a step, and has the guest confirm it.
func (t tour) take(ctx context.Context, s step) error {
	t.screen.begin(s.title, "bellows", s.args...)
	began := time.Now()
	if _, err := t.host.Bellows(ctx, s.args...); err != nil {
		return err
	}
	took := time.Since(began)
	vcpus, memTotal, err := t.host.GuestSize(ctx, name)
	if err != nil {
		return err
	}
	says := fmt.Sprintf("nproc %d, MemTotal %d MiB", vcpus, memTotal/units.MiB)
	if vcpus != s.vcpus || memTotal > s.memory || memTotal < s.memory-kernelReserve {
		return fmt.Errorf("%s: the guest should have %d vCPUs and %s, but says %s", s.label, s.vcpus, s.memory, says)
	}
	t.screen.done(took, "the guest says: "+says)
	return nil
}

func (t tour) connect(ctx context.Context) (*pgbench.Client, error) {
	port, err := t.host.Port(ctx, name, 5432)
	if err != nil {
		return nil, err
	}
	server := pgbench.Local(port)
	t.screen.begin("Fill a database and keep one connection busy", "pgbench", "-h", server.Host, "-p", strconv.Itoa(port), "-U", "postgres", "-n", "-T", "86400")
	began := time.Now()
	if err := server.Init(ctx); err != nil {
		return nil, err
	}
	client, err := server.Start(ctx)
	if err == nil {
		t.screen.done(time.Since(began), "transactions are committing")
	}
	return client, err
}
