// Package cpulimit holds a VM's vCPU threads to a CPU quota with a cgroup of the host.
//
// QEMU's other threads stay outside the quota, so a small VM still migrates at full speed.
// The cgroup's path is noted in the runner's folder, so that whoever outlives a killed
// runner can remove it.
package cpulimit

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/cgroups/v3"

	"github.com/bellows-vm/bellows/proto/units"
)

const (
	mountPoint = "/sys/fs/cgroup"
	namePrefix = "bellows-"
	noteFile   = "cgroup"
	// vcpuGroup is the cgroup below the VM's that has the quota, under cgroup v2.
	vcpuGroup = "vcpus"
	// periodMicros is short so that a throttled guest stalls briefly. The kernel's least
	// quota, 1 ms, is then a twentieth of a core.
	periodMicros = 20_000
)

// Limit is the quota of one VM.
type Limit interface {
	// Set holds these threads, together, to cpu.
	Set(threads []int, cpu units.MilliCPU) error
}

// New makes a cgroup for the QEMU with that process ID, and notes it in dir.
func New(dir string, pid int) (Limit, error) {
	legacy, unified, err := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	name := namePrefix + strings.ToLower(rand.Text()[:12])
	note := func(path string) error { return os.WriteFile(filepath.Join(dir, noteFile), []byte(path), 0o600) }
	if own, ok := legacy["cpu"]; ok {
		group := filepath.Join(own, name)
		if err := note(filepath.Join(mountPoint, "cpu", group)); err != nil {
			return nil, err
		}
		return newV1(group)
	}
	parent, err := nearestWithCPU(os.DirFS(mountPoint), unified)
	if err != nil {
		return nil, err
	}
	group := filepath.Join(parent, name)
	if err := note(filepath.Join(mountPoint, group)); err != nil {
		return nil, err
	}
	return newV2(group, pid)
}

// Release removes the cgroup that is noted in dir, if any. Its QEMU must have been ended.
func Release(dir string) error {
	note := filepath.Join(dir, noteFile)
	path, err := os.ReadFile(note)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if group := string(path); strings.HasPrefix(filepath.Base(group), namePrefix) {
		for _, g := range []string{filepath.Join(group, vcpuGroup), group} {
			if err := removeGroup(g); err != nil {
				return fmt.Errorf("remove the VM's cgroup: %w", err)
			}
		}
	}
	return os.Remove(note)
}

// removeGroup waits for a QEMU that was killed to leave the cgroup, which takes a moment.
func removeGroup(path string) error {
	if _, err := os.Stat(path); err != nil {
		return nil //nolint:nilerr // It was never made.
	}
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if err := os.Remove(path); !errors.Is(err, syscall.EBUSY) || time.Since(began) > 10*time.Second {
			return err
		}
	}
}

// quotaMicros is the threads' time in each period, or nil if they could not exceed cpu anyway.
// A quota that they can just reach would stall them now and then, as the kernel hands it out in slices.
func quotaMicros(threads int, cpu units.MilliCPU) *int64 {
	if units.MilliCPU(threads)*units.CPU <= cpu {
		return nil
	}
	return new(int64(cpu) * periodMicros / int64(units.CPU))
}
