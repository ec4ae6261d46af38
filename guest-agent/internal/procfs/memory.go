package procfs

import (
	"bytes"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/units"
)

var pageSize = units.Bytes(os.Getpagesize())

// TotalAndFree returns MemTotal and MemFree, for a fraction of what Meminfo costs.
func TotalAndFree() (total, free units.Bytes) {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // It fails only on a bad pointer.
	return units.Bytes(info.Totalram) * units.Bytes(info.Unit), units.Bytes(info.Freeram) * units.Bytes(info.Unit)
}

// Meminfo is what the agent uses of /proc/meminfo.
type Meminfo struct {
	Total, Free, Available units.Bytes
	// Anonymous includes shared memory.
	Anonymous units.Bytes
	// Files is the page cache, of which Dirty is not on disk yet.
	Files, Dirty units.Bytes
	// KernelData is slabs and page tables. KernelCaches is what the kernel can free of its own.
	KernelData, KernelCaches units.Bytes
	SwapTotal, SwapFree      units.Bytes
}

// ParseMeminfo reads /proc/meminfo.
func ParseMeminfo(text []byte) (Meminfo, error) {
	var m Meminfo
	complete := false
	for len(text) > 0 {
		var line []byte
		line, text, _ = bytes.Cut(text, []byte("\n"))
		name, value, _ := bytes.Cut(line, []byte(":"))
		var sum *units.Bytes
		switch string(name) {
		case "MemTotal":
			sum = &m.Total
		case "MemFree":
			sum = &m.Free
		case "MemAvailable":
			sum, complete = &m.Available, true
		case "AnonPages", "Shmem":
			sum = &m.Anonymous
		case "Active(file)", "Inactive(file)":
			sum = &m.Files
		case "Dirty", "Writeback":
			sum = &m.Dirty
		case "SwapTotal":
			sum = &m.SwapTotal
		case "SwapFree":
			sum = &m.SwapFree
		case "KReclaimable":
			sum = &m.KernelCaches
		case "Slab":
			sum = &m.KernelData
		case "PageTables":
			// The rest of the file has nothing of use.
			sum, text = &m.KernelData, nil
		default:
			continue
		}
		kib, _ := number(value)
		*sum += units.Bytes(kib) * units.KiB
	}
	if !complete {
		return Meminfo{}, errors.New("/proc/meminfo has no MemAvailable")
	}
	return m, nil
}

// KernelMemory reads /proc/zoneinfo. It returns the size of the zones that can hold the
// kernel's own data, and how much of them is free or cache.
func KernelMemory(zoneinfo []byte) (total, available units.Bytes) {
	for zone := range bytes.SplitSeq(zoneinfo, []byte(", zone ")) {
		// A node's counters come with its first zone. Slabs are never movable.
		available += pages(zone, "nr_slab_reclaimable")
		if bytes.HasPrefix(bytes.TrimLeft(zone, " "), []byte("Movable")) {
			continue
		}
		total += pages(zone, "managed")
		cache := pages(zone, "nr_zone_inactive_file") + pages(zone, "nr_zone_active_file")
		available += max(pages(zone, "pages free")+cache-pages(zone, "min"), 0)
	}
	return total, min(available, total)
}

// Paging reads /proc/vmstat. Unlike a cgroup's memory.stat, that does not count what is
// reclaimed on request as evicted.
func Paging(vmstat []byte) (refaulted, evicted units.Bytes) {
	return pages(vmstat, "workingset_refault_anon") + pages(vmstat, "workingset_refault_file"),
		pages(vmstat, "pgsteal_kswapd") + pages(vmstat, "pgsteal_direct")
}

func pages(text []byte, name string) units.Bytes { return units.Bytes(Field(text, name)) * pageSize }
