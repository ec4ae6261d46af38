// Package system takes the guest from a bare initramfs to the environment that a container expects, and shuts it down
// again. Each step is a list of system calls; there is no shell.
package system

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/process"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

const noSuidNoDevNoExec = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// ManyInodes is a tmpfs option that lets only the available memory limit the number of files.
const ManyInodes = "nr_inodes=1g"

// unbounded replaces the default limits, which depend on the memory at mount time and would not grow with the VM.
const unbounded = "size=4t," + ManyInodes

var kernelMounts = []struct {
	kind, path string
	flags      uintptr
	options    string
}{
	{"proc", "/proc", noSuidNoDevNoExec, ""},
	{"sysfs", "/sys", noSuidNoDevNoExec, ""},
	{"cgroup2", "/sys/fs/cgroup", noSuidNoDevNoExec, ""},
	{"devtmpfs", "/dev", unix.MS_NOSUID, "mode=755," + unbounded},
	{"devpts", "/dev/pts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
	{"tmpfs", "/dev/shm", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777," + unbounded},
	{"mqueue", "/dev/mqueue", noSuidNoDevNoExec, ""},
}

var devLinks = map[string]string{
	"/dev/fd":     "/proc/self/fd",
	"/dev/stdin":  "/proc/self/fd/0",
	"/dev/stdout": "/proc/self/fd/1",
	"/dev/stderr": "/proc/self/fd/2",
}

// Prepare mounts the kernel's file systems and loads the drivers.
func Prepare() error {
	unix.Umask(0o022)
	for _, m := range kernelMounts {
		if err := os.MkdirAll(m.path, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.kind, m.path, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.kind, m.path, err)
		}
		if m.kind == "proc" {
			process.SlowRuntimeMonitor()
		}
	}
	for link, target := range devLinks {
		if err := os.Symlink(target, link); err != nil {
			return err
		}
	}
	if _, err := urandom(); err != nil {
		return fmt.Errorf("open /dev/urandom: %w", err)
	}
	// The limit that container runtimes give. Children inherit it.
	if err := syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 20, Max: 1 << 20}); err != nil {
		return fmt.Errorf("raise the limit of open files: %w", err)
	}
	return loadModules()
}

// SealDev makes the kernel's file systems under /dev read-only. Their devices can still be written.
func SealDev() (err error) {
	for _, m := range kernelMounts {
		if strings.HasPrefix(m.path, "/dev") {
			err = errors.Join(err, unix.Mount("", m.path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|m.flags, ""))
		}
	}
	return err
}

func loadModules() error {
	modules, err := os.ReadDir(guestapi.ModulesDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, m := range modules {
		if err := loadModule(filepath.Join(guestapi.ModulesDir, m.Name())); err != nil {
			return fmt.Errorf("load %s: %w", m.Name(), err)
		}
	}
	// The initramfs holds memory for as long as its files exist.
	return os.RemoveAll(guestapi.ModulesDir)
}

func loadModule(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	// ENODEV comes from a module for a CPU feature that this machine lacks.
	err = unix.FinitModule(int(f.Fd()), "", 0)
	if err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
		return err
	}
	return nil
}
