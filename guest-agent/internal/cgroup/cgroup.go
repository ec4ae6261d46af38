// Package cgroup owns the guest's cgroups: one for the workload, and a protected one for
// the agent.
//
// The workload has no memory.max: the guest's size is its limit.
//
// It writes the files itself. containerd/cgroups, which the host uses, brings eBPF, D-Bus and
// protobuf with it, and every VM would unpack and initialize those before its workload starts.
package cgroup

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	mountPoint = "/sys/fs/cgroup"
	// workloadGroup outlives restarts, and so do its counters.
	workloadGroup = "/workload"
	agentGroup    = "/agent"

	// A kernel thread weighs 100. The one that plugs memory, and the agent that asks for it,
	// must win a vCPU against the process that is using the memory up.
	workloadWeight = "10"
	agentWeight    = "200"
	// agentMemory is never reclaimed from the agent.
	agentMemory = 32 * units.MiB
)

// WorkloadFile returns the path of a file of the workload's cgroup.
func WorkloadFile(name string) string { return mountPoint + workloadGroup + "/" + name }

// CreateWorkload makes the cgroup that holds every Run.
func CreateWorkload() error {
	err := set("", setting{"cgroup.subtree_control", "+cpu +memory"})
	if err == nil {
		err = create(workloadGroup, setting{"cpu.weight", workloadWeight}, setting{"cgroup.subtree_control", "+memory"})
	}
	if err != nil {
		return fmt.Errorf("create the workload's cgroup: %w", err)
	}
	return nil
}

// ProtectAgent moves the agent to its own cgroup. That waits for an RCU grace period, in
// which no process can be started in a cgroup.
func ProtectAgent() error {
	err := create(agentGroup,
		setting{"cpu.weight", agentWeight},
		setting{"memory.min", strconv.FormatInt(int64(agentMemory), 10)},
		setting{"cgroup.procs", strconv.Itoa(os.Getpid())})
	if err != nil {
		return fmt.Errorf("give the agent a cgroup of its own: %w", err)
	}
	return nil
}

// Reclaim drops so much of the workload's cache, the coldest first. It fails if it finds
// less. In a guest that has swap, it keeps the kernel from using that.
func Reclaim(amount units.Bytes, hasSwap bool) error {
	request := strconv.FormatInt(int64(amount), 10)
	if hasSwap {
		// Kernels before 6.11 refuse this.
		request += " swappiness=0"
	}
	before := evicted()
	// Counted ahead, so that no sample meanwhile takes it for a lack of memory.
	reclaimed.Add(int64(amount))
	err := os.WriteFile(WorkloadFile("memory.reclaim"), []byte(request), 0)
	reclaimed.Add(int64(evicted() - before - amount))
	return err
}

var reclaimed atomic.Int64

// Reclaimed returns how much Reclaim has dropped since boot.
func Reclaimed() units.Bytes { return units.Bytes(reclaimed.Load()) }

func evicted() units.Bytes {
	stat, _ := os.ReadFile(WorkloadFile("memory.stat"))
	_, amount := procfs.Paging(stat)
	return amount
}

// NoLimit lifts the limit that SetHigh sets.
const NoLimit = units.Bytes(math.MaxInt64)

// SetHigh sets the workload's memory.high, and drops its cache as far as that takes. Above it,
// every allocation waits, the longer the further above it is.
func SetHigh(limit units.Bytes) error {
	return set(workloadGroup, setting{"memory.high", strconv.FormatInt(int64(limit), 10)})
}
