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

// PageRecords returns the size of the struct pages for that much memory: 64 bytes per 4 KiB page. The kernel frees them
// when the memory is unplugged.
func PageRecords(memory units.Bytes) units.Bytes { return memory / 64 }

// Meminfo is what the agent uses of /proc/meminfo.
type Meminfo struct {
	Total, Free, Available units.Bytes
	// Anonymous includes shared memory.
	Anonymous units.Bytes
	// Files is the page cache, of which Dirty is not on disk yet.
	Files, Dirty units.Bytes
	// KernelData is slabs and page tables. KernelCaches is the reclaimable part of the kernel's memory.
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
			// The rest of the file is not needed.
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

// Zone is memory of one kind. Available is the part that is free or page cache.
type Zone struct{ Total, Available units.Bytes }

// Zones are the guest's memory, split by what it can hold.
type Zones struct {
	// Kernel can hold anything. Movable cannot hold the kernel's own data, so that it can be unplugged.
	Kernel, Movable Zone
	// Watermarks is the free memory that ordinary allocations cannot use.
	Watermarks units.Bytes
}

// ParseZones parses /proc/zoneinfo. It does not count reclaimable slabs as available, because many are not: every file
// in a tmpfs pins one.
func ParseZones(zoneinfo []byte) (z Zones) {
	for text := range bytes.SplitSeq(zoneinfo, []byte(", zone ")) {
		zone := &z.Kernel
		if bytes.HasPrefix(bytes.TrimLeft(text, " "), []byte("Movable")) {
			zone = &z.Movable
		}
		watermark := pages(text, "min")
		cache := pages(text, "nr_zone_inactive_file") + pages(text, "nr_zone_active_file")
		zone.Total += pages(text, "managed")
		zone.Available += max(pages(text, "pages free")+cache-watermark, 0)
		z.Watermarks += watermark
	}
	return z
}

// Paging reads a cgroup's memory.stat.
func Paging(stat []byte) (refaulted, evicted units.Bytes) {
	return pages(stat, "workingset_refault_anon") + pages(stat, "workingset_refault_file"), pages(stat, "pgsteal")
}

// AlarmOnStall sets a PSI trigger on a memory.pressure file, for 5 ms of stall within 500 ms.
func AlarmOnStall(pressure *File) error {
	// The kernel overwrites the last byte.
	_, err := unix.Write(pressure.fd, []byte("some 5000 500000\x00"))
	return err
}

func pages(text []byte, name string) units.Bytes { return units.Bytes(Field(text, name)) * pageSize }

// Pressure parses a PSI file. It returns the total time in which some tasks, and all tasks, were stalled.
func Pressure(text []byte) (some, full units.Micros) {
	first, second, _ := bytes.Cut(text, []byte("\n"))
	return units.Micros(Field(first, "total")), units.Micros(Field(second, "total"))
}

// Stolen parses /proc/stat. It returns the steal time, which only KVM reports, and the number of online vCPUs.
func Stolen(stat []byte) (stolen units.Micros, vcpus int) {
	const column, tick = 8, 10_000
	var ticks int64
	rest := bytes.TrimPrefix(stat, []byte("cpu"))
	for range column {
		ticks, rest = number(rest)
	}
	return units.Micros(ticks * tick), bytes.Count(stat, []byte("\ncpu"))
}
