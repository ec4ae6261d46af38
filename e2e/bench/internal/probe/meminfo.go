package probe

import (
	"bytes"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/units"
)

// meminfo is /proc/meminfo, kept open because it is read often.
type meminfo struct {
	fd int
	// head fits the first three lines.
	head [128]byte
}

func openMeminfo() (*meminfo, error) {
	fd, err := unix.Open("/proc/meminfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /proc/meminfo: %w", err)
	}
	return &meminfo{fd: fd}, nil
}

func (m *meminfo) close() { unix.Close(m.fd) }

func (m *meminfo) read() (total, available units.Bytes, err error) {
	n, err := unix.Pread(m.fd, m.head[:], 0)
	if err != nil {
		return 0, 0, fmt.Errorf("read /proc/meminfo: %w", err)
	}
	total, err = field(m.head[:n], "MemTotal:")
	if err == nil {
		available, err = field(m.head[:n], "MemAvailable:")
	}
	return total, available, err
}

func field(text []byte, name string) (units.Bytes, error) {
	_, rest, _ := bytes.Cut(text, []byte(name))
	digits, _, whole := bytes.Cut(rest, []byte(" kB"))
	kib, err := strconv.ParseInt(string(bytes.TrimSpace(digits)), 10, 64)
	if err != nil || !whole {
		return 0, fmt.Errorf("/proc/meminfo has no %q in %q", name, text)
	}
	return units.Bytes(kib) * units.KiB, nil
}

// memTotal costs far less than a read of meminfo.
func memTotal() (units.Bytes, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return units.Bytes(info.Totalram) * units.Bytes(info.Unit), err
}
