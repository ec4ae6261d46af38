// Package product is the benchmark's Bellows side. Each operation is one whole bellows
// command, as a user would run it.
package product

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/bellows-vm/bellows/e2e/bench/internal/subject"
	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/pgbench"
	"github.com/bellows-vm/bellows/proto/units"
)

// Side runs one VM at a time.
type Side struct {
	Host *host.Host
	// Image is in the host's store.
	Image string
}

// vmName is unique on the machine, so that the VM's QEMU can be told from any other.
var vmName = fmt.Sprint("bench-", os.Getpid())

var publishPostgres = fmt.Sprint("0:", subject.PostgresPort)

// Start implements subject.Side.
func (s Side) Start(ctx context.Context) (subject.VM, time.Duration, error) {
	began := time.Now()
	_, err := s.Host.Bellows(ctx, "run", s.Image, "--detach", "--name", vmName,
		"--cpus", fmt.Sprintf("1:%d", subject.MaxVCPUs),
		"--memory", fmt.Sprintf("%s:%s", subject.BootMemory, subject.MaxMemory),
		"--publish", publishPostgres)
	took := time.Since(began)
	if err != nil {
		return nil, 0, err
	}
	v, err := s.adopt(ctx)
	return v, took, err
}

// adopt returns the VM that has just been run, or else removes it.
func (s Side) adopt(ctx context.Context) (_ subject.VM, err error) {
	v := &vm{host: s.Host, vcpus: 1}
	if v.port, err = s.Host.Port(ctx, vmName, subject.PostgresPort); err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return v, nil
}

type vm struct {
	host        *host.Host
	port, vcpus int
}

func (v *vm) do(ctx context.Context, command string, flags ...string) error {
	_, err := v.host.Bellows(ctx, append([]string{command, vmName}, flags...)...)
	return err
}

func (v *vm) Postgres() pgbench.Server { return pgbench.Local(v.port) }

func (v *vm) SetMemory(ctx context.Context, size units.Bytes) error {
	return v.do(ctx, "scale", "--memory", size.String())
}

func (v *vm) AddVCPU(ctx context.Context) error {
	v.vcpus++
	return v.do(ctx, "scale", "--cpus", strconv.Itoa(v.vcpus))
}

func (v *vm) Migrate(ctx context.Context) error { return v.do(ctx, "migrate") }

func (v *vm) Close() error { return v.do(context.Background(), "rm", "--force") }
