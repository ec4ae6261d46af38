package chaos

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

// duplicateDetector finds two running copies of the VM from the time that their vCPUs have used. The guest
// keeps a little busy, so one that runs shows within a second.
type duplicateDetector struct {
	// latest is the last QEMU whose guest began to run.
	latest int
	// retired has the others that have run, and what they had used by then.
	retired map[int]time.Duration
}

// pausedUsage is more than the vCPUs of a paused QEMU use on their own.
const pausedUsage = 100 * time.Millisecond

// observe takes what each QEMU's vCPUs have used so far.
func (c *duplicateDetector) observe(used map[int]time.Duration) error {
	still := map[int]time.Duration{}
	for pid, now := range used {
		if then, retired := c.retired[pid]; retired && now-then > pausedUsage {
			return fmt.Errorf("two copies of the VM run: QEMU %d went on after QEMU %d had begun", pid, c.latest)
		} else if retired {
			still[pid] = then
		}
	}
	for pid, now := range used {
		if _, retired := still[pid]; !retired && pid != c.latest && now > pausedUsage {
			if then, there := used[c.latest]; there {
				still[c.latest] = then
			}
			c.latest = pid
		}
	}
	c.retired = still
	return nil
}

// writers counts the locks, in the text of /proc/locks, by which a QEMU claims the right to write a file.
func writers(locks string, device, inode uint64) (count int) {
	const writeByte = 101
	file := fmt.Sprintf("%02x:%02x:%d", unix.Major(device), unix.Minor(device), inode)
	for line := range strings.Lines(locks) {
		if f := strings.Fields(line); len(f) == 8 && f[5] == file {
			from, _ := strconv.Atoi(f[6])
			to, _ := strconv.Atoi(f[7])
			if from <= writeByte && writeByte <= to {
				count++
			}
		}
	}
	return count
}

// mostWriters returns the highest number of writers that a file matching the pattern has.
func mostWriters(pattern string) (most int) {
	paths, _ := filepath.Glob(pattern)
	locks, _ := os.ReadFile("/proc/locks")
	for _, path := range paths {
		var file syscall.Stat_t
		if syscall.Stat(path, &file) == nil {
			most = max(most, writers(string(locks), file.Dev, file.Ino))
		}
	}
	return most
}

// observations is what the monitor has seen.
type observations struct {
	// sawGuest and sawWriter show that it could have seen two.
	sawGuest, sawWriter bool
	// cgroups are the directories of those in which a vCPU has been.
	cgroups map[string]bool
}

var cpuCgroup = regexp.MustCompile(`(?m)^\d+:(cpu|cpu,cpuacct|):(/.+)$`)

// monitor watches, until ctx ends, for a second running guest or a second writer of the volume.
func (r *run) monitor(ctx context.Context) observations {
	var guests duplicateDetector
	seen, own := observations{cgroups: map[string]bool{}}, vmtest.ProcFile(os.Getpid(), "cgroup")
	for pause(ctx, 100*time.Millisecond) {
		r.monitoring.Lock()
		qemus := r.processes(qemuName)
		r.monitoring.Unlock()
		used := map[int]time.Duration{}
		for _, pid := range qemus {
			threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
			for _, thread := range threads {
				thread = filepath.Join("task", filepath.Base(thread))
				if !strings.HasPrefix(vmtest.ProcFile(pid, thread+"/comm"), "CPU ") {
					continue
				}
				var ran time.Duration
				_, _ = fmt.Sscan(vmtest.ProcFile(pid, thread+"/schedstat"), &ran)
				used[pid] += ran
				for _, m := range cpuCgroup.FindAllStringSubmatch(vmtest.ProcFile(pid, thread+"/cgroup"), -1) {
					if !strings.Contains(own, m[0]+"\n") {
						seen.cgroups[filepath.Join("/sys/fs/cgroup", m[1], m[2])] = true
					}
				}
			}
		}
		err := guests.observe(used)
		count := mostWriters(r.Volume)
		if count > 1 {
			err = fmt.Errorf("%d QEMUs may write the volume", count)
		}
		seen.sawGuest, seen.sawWriter = guests.latest != 0, seen.sawWriter || count == 1
		if err != nil {
			r.t.Error(err)
			break
		}
	}
	return seen
}
