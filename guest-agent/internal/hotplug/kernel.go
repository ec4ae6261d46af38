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

// offlineTimeout ends an attempt to empty a block. The kernel would try for ever to move a page that is pinned.
const offlineTimeout = 2 * time.Second

// blockDir is the directory in which the kernel lists its blocks of memory.
type blockDir string

// BlockSize is how much memory ConvertBlock converts.
func (r *Resources) BlockSize() units.Bytes {
	text, _ := os.ReadFile(string(r.blocks) + "/block_size_bytes")
	size, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 16, 64)
	return units.Bytes(size)
}

// ConvertBlock makes one block of movable memory fit for the kernel's own data, by taking it
// offline and online again. What it holds must fit elsewhere meanwhile. A resize sees nothing of it.
func (r *Resources) ConvertBlock() error {
	r.converting.Lock()
	defer r.converting.Unlock()
	// The lowest are the last to be unplugged. Each failure moves on to the next.
	for _, block := range r.blocks.numbers() {
		if slices.Contains(r.busyBlocks, block) || r.blocks.read(block, "state") != "online" ||
			r.blocks.read(block, "valid_zones") != "Movable" {
			continue
		}
		err := r.blocks.setState(block, "offline")
		if err != nil {
			r.busyBlocks = append(r.busyBlocks, block)
			return err
		}
		return r.blocks.bringBack(block)
	}
	r.busyBlocks = nil
	return errors.New("no block of movable memory can be emptied")
}

// bringBack puts a block online for the kernel, or else as it was.
func (d blockDir) bringBack(block int) error {
	err := d.setState(block, "online_kernel")
	if err != nil {
		return errors.Join(err, d.setState(block, "online"))
	}
	return nil
}

func (d blockDir) numbers() (blocks []int) {
	entries, _ := os.ReadDir(string(d))
	for _, e := range entries {
		block, err := strconv.Atoi(strings.TrimPrefix(e.Name(), "memory"))
		if err == nil {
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
	// Only a signal interrupts the write. Go takes this one for its own, and ignores it.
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

// dropKernelCaches frees the kernel's cached names and inodes if a shrink to target must take
// memory that can hold them, since one of them keeps a whole block from being unplugged.
func (r *Resources) dropKernelCaches(target units.Bytes) {
	zoneinfo, _ := os.ReadFile("/proc/zoneinfo")
	if procfs.ParseZones(zoneinfo).Kernel.Total > r.bootMemory+target {
		_ = os.WriteFile("/proc/sys/vm/drop_caches", []byte("2"), 0)
	}
}
