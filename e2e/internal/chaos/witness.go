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
)

// copies finds two running copies of the VM from the time that their vCPUs have used. The guest
// keeps a little busy, so one that runs shows within a second.
type copies struct {
	// latest is the last QEMU whose guest began to run.
	latest int
	// retired has the others that have run, and what they had used by then.
	retired map[int]time.Duration
}

// ownWork is more than the vCPUs of a paused QEMU use on their own.
const ownWork = 100 * time.Millisecond

// note takes what each QEMU's vCPUs have used so far.
func (c *copies) note(used map[int]time.Duration) error {
	still := map[int]time.Duration{}
	for pid, now := range used {
		if then, retired := c.retired[pid]; retired && now-then > ownWork {
			return fmt.Errorf("two copies of the VM run: QEMU %d went on after QEMU %d had begun", pid, c.latest)
		} else if retired {
			still[pid] = then
		}
	}
	for pid, now := range used {
		if _, retired := still[pid]; !retired && pid != c.latest && now > ownWork {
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

// testimony is what a witness has seen.
type testimony struct {
	// sawGuest and sawWriter show that it could have seen two.
	sawGuest, sawWriter bool
	// cgroups are the directories of those in which a vCPU has been.
	cgroups map[string]bool
}

var cpuCgroup = regexp.MustCompile(`(?m)^\d+:(cpu|cpu,cpuacct|):(/.+)$`)

// witness watches, until ctx ends, for what must not be so even for a moment.
func (r *run) witness(ctx context.Context) testimony {
	var guests copies
	seen, own := testimony{cgroups: map[string]bool{}}, procFile(os.Getpid(), "cgroup")
	for pause(ctx, 100*time.Millisecond) {
		used := map[int]time.Duration{}
		for _, pid := range r.processes(qemuName) {
			threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
			for _, thread := range threads {
				thread = filepath.Join("task", filepath.Base(thread))
				if !strings.HasPrefix(procFile(pid, thread+"/comm"), "CPU ") {
					continue
				}
				var ran time.Duration
				_, _ = fmt.Sscan(procFile(pid, thread+"/schedstat"), &ran)
				used[pid] += ran
				for _, m := range cpuCgroup.FindAllStringSubmatch(procFile(pid, thread+"/cgroup"), -1) {
					if !strings.Contains(own, m[0]+"\n") {
						seen.cgroups[filepath.Join("/sys/fs/cgroup", m[1], m[2])] = true
					}
				}
			}
		}
		err := guests.note(used)
		var volume syscall.Stat_t
		_ = syscall.Stat(r.Volume, &volume) // It is made at the first boot.
		locks, _ := os.ReadFile("/proc/locks")
		count := writers(string(locks), volume.Dev, volume.Ino)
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
