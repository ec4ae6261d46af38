package vm_test

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

func TestAllocationsWaitForMemoryThatComesLate(t *testing.T) {
	h := vmtest.New(t, vmtest.DebianKernel)
	h.RunAutoscaled(vmtest.Busybox, "sleep", "9999")
	h.WantAllocationToWait(vmtest.Allocations["one call"] + " & " + vmtest.Allocations["many threads"] + " && wait $!")
}

// limits returns every number of the guest's that may be a limit, by where it is.
func limits(h *vmtest.Host, vm string) map[string]int64 {
	text := h.Sh(vm, `cd /proc/sys
		grep -s . $(find fs kernel user vm net/core net/unix -type f -perm -644) \
			$(find net/ipv4 -maxdepth 1 -type f -perm -644)
		sed 's/   */:/' /proc/self/limits
		stat -f -c '%n:%b %c' /dev /dev/shm
		dmesg | sed -n 's/^.*\] \(.*\) hash table entries: \([0-9]*\).*/\1 table:\2/p' |
			grep -E '^(Dentry|Inode|TCP est|UDP )'`)
	numbers, number := map[string]int64{}, regexp.MustCompile(`\b\d+\b`)
	for line := range strings.Lines(text) {
		name, values, _ := strings.Cut(line, ":")
		for i, value := range number.FindAllString(values, -1) {
			numbers[name+" "+strconv.Itoa(i)], _ = strconv.ParseInt(value, 10, 64)
		}
	}
	return numbers
}

func TestAGrownVMIsAsGoodAsOneBootedAtThatSize(t *testing.T) {
	h := vmtest.New(t, vmtest.DebianKernel)
	runIdle(h, "--name", "booted", "--memory", "2Gi")
	want := limits(h, "booted")
	h.Do("rm", "--force", "booted")
	if len(want) < 300 || want["Max processes 0"] == 0 {
		t.Fatalf("too few limits were read: %v", want)
	}

	runIdle(h, "--name", "vm", "--memory", "256Mi:2Gi")
	h.Do("scale", "vm", "--memory", "2Gi")
	// The first are no limits, and the last is a reserve that follows the memory that is not movable.
	other := regexp.MustCompile(`^(kernel/ns_last_pid|kernel/random/|vm/percpu_pagelist|vm/min_free_kbytes)`)
	var got map[string]int64
	h.Await("the limits that follow the size", func() bool {
		got = limits(h, "vm")
		return got["net/ipv4/udp_mem 0"] > want["net/ipv4/udp_mem 0"]/2
	})
	for name, value := range want {
		if float64(got[name]) < 0.9*float64(value) && !other.MatchString(name) {
			t.Errorf("%s is %d, and %d in a VM that booted at that size", name, got[name], value)
		}
	}

	// Each needs more for the kernel than the VM booted with. The files' names count as a cache, and are none.
	h.CopyGuestLoad("vm")
	h.Sh("vm", "cd /dev/shm && "+vmtest.GuestLoad+" files 250 && "+vmtest.GuestLoad+" pipes 1200")
	vmtest.Equal(t, "OOM kills", h.Sh("vm", "grep oom_kill /proc/vmstat"), "oom_kill 0")
	vmtest.Equal(t, "memory", h.VM("vm").Status.MemorySize.String(), "2Gi")
	h.Do("scale", "vm", "--memory", "1Gi")
}
