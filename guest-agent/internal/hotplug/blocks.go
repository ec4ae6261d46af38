package hotplug

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/proto/units"
)

// offlineTimeout bounds an attempt to offline a block. The kernel would retry a pinned page forever.
const offlineTimeout = 2 * time.Second

// blockDir is the sysfs directory of the memory blocks.
type blockDir string

// BlockSize is how much memory ConvertBlock converts.
func (r *Resources) BlockSize() units.Bytes {
	text, _ := os.ReadFile(string(r.blocks) + "/block_size_bytes")
	size, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 16, 64)
	return units.Bytes(size)
}

// ConvertBlock moves one block from ZONE_MOVABLE to the kernel's zone, by taking it offline and online again. Its
// contents must fit elsewhere in the meantime. A concurrent resize does not see the block disappear.
func (r *Resources) ConvertBlock() error {
	r.converting.Lock()
	defer r.converting.Unlock()
	// Start with the lowest blocks, which are unplugged last. After a failure, the next call tries the next block.
	for _, block := range r.blocks.numbers() {
		if slices.Contains(r.busyBlocks, block) || r.blocks.read(block, "state") != "online" ||
			r.blocks.read(block, "valid_zones") != "Movable" {
			continue
		}
		if err := r.blocks.setState(block, "offline"); err != nil {
			r.busyBlocks = append(r.busyBlocks, block)
			return err
		}
		if err := r.blocks.setState(block, "online_kernel"); err != nil {
			return errors.Join(err, r.blocks.setState(block, "online"))
		}
		return nil
	}
	r.busyBlocks = nil
	return errors.New("no block of movable memory can be emptied")
}

func (d blockDir) numbers() (blocks []int) {
	entries, _ := os.ReadDir(string(d))
	for _, e := range entries {
		if block, err := strconv.Atoi(strings.TrimPrefix(e.Name(), "memory")); err == nil {
			blocks = append(blocks, block)
		}
	}
	slices.Sort(blocks)
	return blocks
}

func (d blockDir) path(block int, file string) string {
	return fmt.Sprintf("%s/memory%d/%s", d, block, file)
}

func (d blockDir) read(block int, file string) string {
	text, _ := os.ReadFile(d.path(block, file))
	return strings.TrimSpace(string(text))
}

func (d blockDir) setState(block int, state string) error {
	fd, err := unix.Open(d.path(block, "state"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open memory block %d: %w", block, err)
	}
	defer unix.Close(fd)
	// Only a signal interrupts the write. SIGURG is harmless: Go uses it for preemption.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, deadline := unix.Gettid(), time.Now().Add(offlineTimeout)
	for {
		interrupt := time.AfterFunc(time.Until(deadline), func() { _ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG) })
		_, err = unix.Write(fd, []byte(state))
		interrupt.Stop()
		switch {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR) || time.Now().After(deadline):
			return fmt.Errorf("set memory block %d %s: %w", block, state, err)
		}
	}
}

// dropKernelCaches frees cached dentries and inodes if a shrink to target must unplug memory from the kernel's zone,
// because a single one pins its whole block.
func (r *Resources) dropKernelCaches(target units.Bytes) {
	zoneinfo, _ := os.ReadFile("/proc/zoneinfo")
	if procfs.ParseZones(zoneinfo).Kernel.Total > r.bootMemory+target {
		_ = os.WriteFile("/proc/sys/vm/drop_caches", []byte("2"), 0)
	}
}
