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
	most int64
	// fixed is how many of its numbers, from the first, do not depend on the memory.
	fixed int
}

const mostInt = math.MaxInt32

// countLimits suit the VM's maximum from the start. What they count takes memory only when it is
// used, and a program that meets one of them would fail with no sign that the VM should grow.
var countLimits = []sizedLimit{
	{path: "kernel/threads-max", most: 1<<30 - 1},
	{path: "fs/file-max", most: math.MaxInt64},
	{path: "fs/epoll/max_user_watches", most: math.MaxInt64},
	{path: "fs/inotify/max_user_watches", most: 1 << 20},
	{path: "fs/fanotify/max_user_marks", most: 1 << 20},
	{path: "user/max_cgroup_namespaces", most: mostInt},
	{path: "user/max_ipc_namespaces", most: mostInt},
	{path: "user/max_mnt_namespaces", most: mostInt},
	{path: "user/max_net_namespaces", most: mostInt},
	{path: "user/max_pid_namespaces", most: mostInt},
	{path: "user/max_time_namespaces", most: mostInt},
	{path: "user/max_user_namespaces", most: mostInt},
	{path: "user/max_uts_namespaces", most: mostInt},
	{path: "net/ipv4/tcp_max_orphans", most: 1 << 18},
	{path: "net/ipv4/tcp_max_tw_buckets", most: 1 << 18},
	{path: "net/ipv4/tcp_max_syn_backlog", most: 1 << 12},
	{path: "net/ipv4/inet_peer_threshold", most: 1<<16 + 128},
	{path: "net/ipv4/tcp_rmem", most: 32 << 20, fixed: 2},
	{path: "net/ipv4/tcp_wmem", most: 4 << 20, fixed: 2},
}

// memoryLimits follow the VM's size, since they keep sockets from taking more memory than there is.
var memoryLimits = []sizedLimit{{path: "net/ipv4/tcp_mem", most: math.MaxInt64},
	{path: "net/ipv4/udp_mem", most: math.MaxInt64}}

// scale returns the value for factor times the memory. It lowers none.
func (l sizedLimit) scale(value string, factor float64) string {
	numbers := strings.Fields(value)
	for i := l.fixed; i < len(numbers); i++ {
		n, _ := strconv.ParseInt(numbers[i], 10, 64)
		numbers[i] = strconv.FormatInt(max(n, min(int64(float64(n)*factor), l.most)), 10)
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

// RaiseLimits gives a kernel that has booted with so much memory the limits of one that has the
// hot-plugged memory too. It comes before Configure, so that the VM's own settings win.
func RaiseLimits(boot, mostHotplugged units.Bytes) (Limits, error) {
	limits := Limits{boot: boot}
	if mostHotplugged == 0 {
		return limits, nil
	}
	factor := limits.factor(mostHotplugged)
	for _, l := range countLimits {
		value := l.read()
		if value == "" {
			continue
		}
		err := l.write(l.scale(value, factor))
		if err != nil {
			return limits, err
		}
	}
	for _, l := range memoryLimits {
		limits.atBoot = append(limits.atBoot, l.read())
	}
	// Every process inherits these, and so they cannot follow later.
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

// Follow keeps the limits in step with the hot-plugged memory. One that someone else has set is left alone.
func (s Limits) Follow(hotplugged iter.Seq[units.Bytes]) {
	written := append([]string(nil), s.atBoot...)
	for amount := range hotplugged {
		for i, l := range memoryLimits {
			if l.read() != written[i] {
				continue
			}
			written[i] = l.scale(s.atBoot[i], s.factor(amount))
			err := l.write(written[i])
			if err != nil {
				log.Print(err)
			}
		}
	}
}
