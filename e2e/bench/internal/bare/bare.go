// Package bare is the benchmark's baseline: QEMU with nothing around it but a tiny init and
// the fewest QMP commands that do the job. It shares no logic with the runner.
package bare

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cavaliergopher/cpio"
	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/e2e/bench/internal/initapi"
	"github.com/bellows-vm/bellows/e2e/bench/internal/subject"
	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/proto/vmimage"
)

// Config says what the bare side runs.
type Config struct {
	// QEMU, Kernel, Init and Disk are paths. The kernel must need no modules.
	QEMU, Kernel, Init, Disk string
	Workload                 vmimage.Config
	Hardware                 Hardware
	// Dir is an existing folder for disks and sockets. The caller removes it.
	Dir string
}

// Side runs one VM at a time.
type Side struct {
	Config
	bridge netlink.Link
	// taps counts those made so far, to name the next.
	taps int
}

// New prepares the side. Its bridge stays in the caller's network namespace.
func New(cfg Config) (*Side, error) {
	s := &Side{Config: cfg}
	if err := s.writeInitramfs(); err != nil {
		return nil, err
	}
	address := netip.AddrFrom4(initapi.HostAddress)
	var err error
	if s.bridge, err = netdev.Bridge("bare", netdev.MAC(address)); err != nil {
		return nil, err
	}
	return s, netdev.Up(netdev.Here, s.bridge, netip.PrefixFrom(address, 24))
}

func (s *Side) initramfs() string { return filepath.Join(s.Dir, "initramfs") }

func (s *Side) writeInitramfs() error {
	program, err := os.ReadFile(s.Init)
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	w := cpio.NewWriter(&archive)
	add := func(name, content string) error {
		if err := w.WriteHeader(&cpio.Header{Name: name, Mode: cpio.TypeReg | 0o755, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err := w.Write([]byte(content))
		return err
	}
	return errors.Join(
		add("init", string(program)),
		add(initapi.ArgvFile, strings.Join(slices.Concat(s.Workload.Entrypoint, s.Workload.Cmd), "\x00")),
		add(initapi.EnvFile, strings.Join(s.Workload.Env, "\x00")),
		add(initapi.UserFile, s.Workload.User),
		w.Close(),
		os.WriteFile(s.initramfs(), archive.Bytes(), 0o600))
}

// Start implements subject.Side. The clock starts when QEMU does: its disk and taps are
// made beforehand.
func (s *Side) Start(ctx context.Context) (subject.VM, time.Duration, error) {
	q, err := s.launch(ctx, "-kernel", s.Kernel, "-initrd", s.initramfs(), "-append", s.Hardware.cmdline)
	if err != nil {
		return nil, 0, err
	}
	v := &vm{side: s, qemu: q, vcpus: 1}
	if err := q.awaitOK(ctx); err != nil {
		return nil, 0, errors.Join(err, v.Close())
	}
	return v, time.Since(q.began), nil
}
