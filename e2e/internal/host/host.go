// Package host drives the real bellows and vm-builder commands in a $BELLOWS_HOME of their
// own, for the tests, the demo and the benchmarks.
package host

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// Host is a private installation of Bellows.
type Host struct {
	// Bin is the directory of the programs.
	Bin string
	// Home is its $BELLOWS_HOME.
	Home string
	// Env is added to the environment of every command.
	Env []string
	// Wrapper, if set, is a command that runs every command, such as one that changes user.
	Wrapper []string
}

// New creates an empty home in the temporary directory. Close removes it.
func New(bin string, env ...string) (*Host, error) {
	bin, err := filepath.Abs(bin)
	if err != nil {
		return nil, err
	}
	home, err := os.MkdirTemp("", "bellows-home-")
	return &Host{Bin: bin, Home: home, Env: env}, err
}

// Close removes every VM, and then the home.
func (h *Host) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	vms, _ := filepath.Glob(filepath.Join(h.Home, "vms", "[^.]*"))
	var failed error
	for _, vm := range vms {
		_, err := h.Bellows(ctx, "rm", "--force", filepath.Base(vm))
		failed = errors.Join(failed, err)
	}
	return errors.Join(failed, os.RemoveAll(h.Home))
}

// Command returns one of the programs, ready to run. When ctx ends, it gets SIGINT.
func (h *Host) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	argv := slices.Concat(h.Wrapper, []string{filepath.Join(h.Bin, program)}, args)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = slices.Concat(os.Environ(),
		[]string{"BELLOWS_HOME=" + h.Home, "BELLOWS_SLEEP_KEY=" + filepath.Join(h.Home, "sleep.key")}, h.Env)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGINT) }, 30*time.Second
	return cmd
}

// Bellows runs bellows and returns its output. An error includes its standard error.
func (h *Host) Bellows(ctx context.Context, args ...string) (string, error) {
	return Output(h.Command(ctx, "bellows", args...))
}

// BuildImage runs vm-builder on a source, with extra flags, and stores the VM image under a name.
func (h *Host) BuildImage(ctx context.Context, source, name string, flags ...string) error {
	args := append([]string{"--no-docker", "--src", source, "--dst", name}, flags...)
	_, err := Output(h.Command(ctx, "vm-builder", args...))
	return err
}

// Output runs a command and returns its output. An error includes its standard error.
func Output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), err
}

// Get returns a VM.
func (h *Host) Get(ctx context.Context, name string) (*v1.VirtualMachine, error) {
	out, err := h.Bellows(ctx, "get", name, "-o", "json")
	if err != nil {
		return nil, err
	}
	vm := &v1.VirtualMachine{}
	return vm, json.Unmarshal([]byte(out), vm)
}

// Migrate migrates a VM and returns the finished migration.
func (h *Host) Migrate(ctx context.Context, name string, flags ...string) (*v1.VirtualMachineMigration, error) {
	out, err := h.Bellows(ctx, append([]string{"migrate", name, "-o", "json"}, flags...)...)
	m := &v1.VirtualMachineMigration{}
	return m, cmp.Or(err, json.Unmarshal([]byte(out), m))
}

// Port returns the port of 127.0.0.1 on which a port of a running VM is published.
func (h *Host) Port(ctx context.Context, name string, guest int) (int, error) {
	// Every release prints them in this form.
	out, err := h.Bellows(ctx, "get", name)
	if err != nil {
		return 0, err
	}
	match := regexp.MustCompile(fmt.Sprintf(`:([1-9]\d*)->%d/`, guest)).FindStringSubmatch(out)
	if match == nil {
		return 0, fmt.Errorf("VM %s does not publish port %d", name, guest)
	}
	return strconv.Atoi(match[1])
}

// GuestSize returns nproc and MemTotal as the guest reports them.
func (h *Host) GuestSize(ctx context.Context, name string) (cpus int, memTotal units.Bytes, err error) {
	out, err := h.Bellows(ctx, "exec", name, "--", "sh", "-c", "nproc; grep MemTotal /proc/meminfo")
	if err != nil {
		return 0, 0, err
	}
	_, err = fmt.Sscanf(out, "%d\nMemTotal: %d kB", &cpus, &memTotal)
	return cpus, memTotal * units.KiB, err
}
