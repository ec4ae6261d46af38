// Package isolate runs the benchmark again in a network namespace of its own. There it can
// make bridges and taps without root, and nothing of its network outlasts it or leads out.
package isolate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const marker = "BELLOWS_BENCH_ISOLATED"

// ErrReported means that the second run failed, and has said why.
var ErrReported = errors.New("the benchmark failed")

// Inside reports whether this process was started by Rerun.
func Inside() bool { return os.Getenv(marker) != "" }

// Rerun runs a program in a new namespace. When ctx ends, the program is asked to stop.
func Rerun(ctx context.Context, program string, args []string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), marker+"=1"), os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	// In a session of its own, neither it nor the commands that clean up hear a second Ctrl-C.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Setsid: true, Pdeathsig: syscall.SIGTERM}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		// The user keeps their own ID, so that Bellows behaves as it would outside.
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN}
	}
	// Pdeathsig fires when the starting thread ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("make a network namespace, which needs root or unprivileged user namespaces: %w", err)
	}
	err := cmd.Wait()
	if cmd.ProcessState.ExitCode() > 0 {
		return ErrReported
	}
	return err
}

// Loopback brings up the namespace's loopback interface.
func Loopback() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(lo)
}
