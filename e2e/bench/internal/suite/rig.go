package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/bellows-vm/bellows/e2e/bench/internal/bare"
	"github.com/bellows-vm/bellows/e2e/bench/internal/isolate"
	"github.com/bellows-vm/bellows/e2e/bench/internal/product"
	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/internal/dirs"
	"github.com/bellows-vm/bellows/internal/fixture"
	"github.com/bellows-vm/bellows/internal/kernel"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/vm-builder/builder"
)

const imageName = "postgres"

// Fixtures caches everything that has to be downloaded, and returns the Postgres image's source.
func Fixtures(ctx context.Context, progress io.Writer) (source string, err error) {
	if _, err := fixture.PGBench(); err != nil {
		return "", err
	}
	return fixture.PostgresImage(ctx, progress)
}

// rig is the two sides, with the same QEMU, kernel, hardware and image. Closing its host
// removes the files of both.
type rig struct {
	host        *host.Host
	bellows     product.Side
	bare        *bare.Side
	environment report.Environment
}

func newRig(ctx context.Context, bin, source string) (*rig, error) {
	cache, err := dirs.Cache()
	if err != nil {
		return nil, err
	}
	tuned, err := kernel.Open(kernel.Dir(cache, kernel.Tuned))
	if err != nil {
		return nil, fmt.Errorf("%w: run make kernel", err)
	}
	h, err := host.New(bin, "BELLOWS_KERNEL="+tuned.Dir)
	if err != nil {
		return nil, err
	}
	r := &rig{host: h, bellows: product.Side{Host: h, Image: imageName}}
	if err := r.assemble(ctx, source, tuned); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return r, nil
}

func (r *rig) assemble(ctx context.Context, source string, k kernel.Bundle) error {
	if err := isolate.Loopback(); err != nil {
		return err
	}
	store, err := builder.OpenStore(r.host.Home)
	if err != nil {
		return err
	}
	image, err := store.Build(ctx, imageName, builder.Options{Source: source})
	if err != nil {
		return err
	}
	// This boot also brings QEMU, the kernel and the image into the host's page cache.
	machine, err := r.bellows.Inspect(ctx)
	if err != nil {
		return err
	}
	hardware, err := bare.CopyHardware(machine.QEMUArgs)
	if err != nil {
		return err
	}
	version, err := r.host.Bellows(ctx, "--version")
	if err != nil {
		return err
	}
	r.environment = environment(version, machine.MachineStatus)
	r.bare, err = bare.New(bare.Config{
		QEMU: cmp.Or(os.Getenv("BELLOWS_QEMU"), "qemu-system-x86_64"), Kernel: k.Image(), Init: filepath.Join(r.host.Bin, "bare-init"),
		Disk: image.Disk, Workload: image.Config, Hardware: hardware, Dir: r.host.Home,
	})
	return err
}

func environment(version string, machine v1.MachineStatus) report.Environment {
	return report.Environment{
		Date: time.Now().UTC().Truncate(time.Second), Bellows: strings.TrimSpace(strings.TrimPrefix(version, "bellows version")),
		Accelerator: machine.Accelerator, QEMU: machine.QEMUVersion, Kernel: machine.Kernel,
		CPU: cpuModel(), Cores: runtime.NumCPU(),
	}
}

func cpuModel() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		return string(match[1])
	}
	return "unknown"
}
