package system

import (
	"fmt"
	"iter"
	"log"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// sizedLimit is a sysctl that Linux sets at boot in proportion to its memory, up to a bound.
type sizedLimit struct {
	path string
	max  int64
	// fixed is how many of its numbers, from the first, do not depend on the memory.
	fixed int
}

const maxInt32 = math.MaxInt32

// countLimits are sized for the VM's maximum memory from the start. What they count takes memory only when it is used,
// and a program that hit one would fail with no sign that the VM should grow.
var countLimits = []sizedLimit{
	{path: "kernel/threads-max", max: 1<<30 - 1},
	{path: "fs/file-max", max: math.MaxInt64},
	{path: "fs/epoll/max_user_watches", max: math.MaxInt64},
	{path: "fs/inotify/max_user_watches", max: 1 << 20},
	{path: "fs/fanotify/max_user_marks", max: 1 << 20},
	{path: "user/max_cgroup_namespaces", max: maxInt32},
	{path: "user/max_ipc_namespaces", max: maxInt32},
	{path: "user/max_mnt_namespaces", max: maxInt32},
	{path: "user/max_net_namespaces", max: maxInt32},
	{path: "user/max_pid_namespaces", max: maxInt32},
	{path: "user/max_time_namespaces", max: maxInt32},
	{path: "user/max_user_namespaces", max: maxInt32},
	{path: "user/max_uts_namespaces", max: maxInt32},
	{path: "net/ipv4/tcp_max_orphans", max: 1 << 18},
	{path: "net/ipv4/tcp_max_tw_buckets", max: 1 << 18},
	{path: "net/ipv4/tcp_max_syn_backlog", max: 1 << 12},
	{path: "net/ipv4/inet_peer_threshold", max: 1<<16 + 128},
	{path: "net/ipv4/tcp_rmem", max: 32 << 20, fixed: 2},
	{path: "net/ipv4/tcp_wmem", max: 4 << 20, fixed: 2},
}

// memoryLimits follow the VM's current size, because they keep sockets from exhausting the memory.
var memoryLimits = []sizedLimit{
	{path: "net/ipv4/tcp_mem", max: math.MaxInt64},
	{path: "net/ipv4/udp_mem", max: math.MaxInt64},
}

// scale returns the value for factor times the memory. It never lowers a number.
func (l sizedLimit) scale(value string, factor float64) string {
	numbers := strings.Fields(value)
	for i := l.fixed; i < len(numbers); i++ {
		n, _ := strconv.ParseInt(numbers[i], 10, 64)
		numbers[i] = strconv.FormatInt(max(n, min(int64(float64(n)*factor), l.max)), 10)
	}
	return strings.Join(numbers, "\t")
}

// read returns "" if the kernel has no such limit.
func (l sizedLimit) read() string {
	value, _ := os.ReadFile("/proc/sys/" + l.path)
	return strings.TrimSpace(string(value))
}

func (l sizedLimit) write(value string) error {
	return setSysctl(guestapi.Sysctl{Path: l.path, Value: value})
}

// Limits are the kernel's limits that follow its memory.
type Limits struct {
	boot units.Bytes
	// atBoot has the kernel's own value for each of memoryLimits.
	atBoot []string
}

// RaiseLimits raises the kernel's limits to what they would be had it booted with all hotpluggable memory. Call it
// before Configure, so that the VM's own sysctls win.
func RaiseLimits(boot, maxHotplugged units.Bytes) (Limits, error) {
	limits := Limits{boot: boot}
	if maxHotplugged == 0 {
		return limits, nil
	}
	factor := limits.factor(maxHotplugged)
	for _, l := range countLimits {
		value := l.read()
		if value == "" {
			continue
		}
		if err := l.write(l.scale(value, factor)); err != nil {
			return limits, err
		}
	}
	for _, l := range memoryLimits {
		limits.atBoot = append(limits.atBoot, l.read())
	}
	// Processes inherit these at fork, so they cannot be adjusted later.
	for _, resource := range []int{unix.RLIMIT_NPROC, unix.RLIMIT_SIGPENDING} {
		var was unix.Rlimit
		err := unix.Getrlimit(resource, &was)
		if err == nil {
			n := uint64(float64(was.Cur) * factor)
			err = unix.Setrlimit(resource, &unix.Rlimit{Cur: n, Max: n})
		}
		if err != nil {
			return limits, fmt.Errorf("raise the limits of processes and signals: %w", err)
		}
	}
	return limits, nil
}

func (s Limits) factor(hotplugged units.Bytes) float64 {
	return 1 + float64(hotplugged)/float64(s.boot)
}

// Follow keeps the limits in step with the hotplugged memory. It leaves alone a limit that someone else has set.
func (s Limits) Follow(hotplugged iter.Seq[units.Bytes]) {
	written := append([]string(nil), s.atBoot...)
	for amount := range hotplugged {
		for i, l := range memoryLimits {
			if l.read() != written[i] {
				continue
			}
			written[i] = l.scale(s.atBoot[i], s.factor(amount))
			if err := l.write(written[i]); err != nil {
				log.Print(err)
			}
		}
	}
}
