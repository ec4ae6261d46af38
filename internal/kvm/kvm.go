// Package kvm tells whether a host can run a guest under KVM.
package kvm

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Device is KVM's.
const Device = "/dev/kvm"

const (
	getAPIVersion = 0xae00
	apiVersion    = 12
)

// ErrNoCPUSupport is why a host cannot, whatever its devices. Some sandboxes have a
// Device that opens, and on which an ordinary guest hangs.
var ErrNoCPUSupport = errors.New("the host's CPU offers no hardware virtualization (no vmx or svm flag)")

// Flags are the features of a CPU, as /proc/cpuinfo names them.
type Flags []string

// HostFlags returns none if it cannot read them.
func HostFlags() Flags {
	f, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return nil
	}
	defer f.Close()
	return ReadFlags(f)
}

// ReadFlags returns those of the first CPU.
func ReadFlags(cpuinfo io.Reader) Flags {
	for lines := bufio.NewScanner(cpuinfo); lines.Scan(); {
		if name, value, _ := strings.Cut(lines.Text(), ":"); strings.TrimSpace(name) == "flags" {
			return strings.Fields(value)
		}
	}
	return nil
}

// Virtualize reports whether the CPU can.
func (f Flags) Virtualize() bool { return slices.Contains(f, "vmx") || slices.Contains(f, "svm") }

// Probe says why a QEMU that this process starts could not use KVM, or returns nil.
func Probe(flags Flags) error {
	if !flags.Virtualize() {
		return ErrNoCPUSupport
	}
	f, err := os.OpenFile(Device, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if version, err := unix.IoctlRetInt(int(f.Fd()), getAPIVersion); err != nil || version != apiVersion {
		return fmt.Errorf("%s does not speak version %d of KVM's API", Device, apiVersion)
	}
	if info, err := f.Stat(); err == nil && os.Geteuid() == 0 && info.Mode()&0o060 != 0o060 {
		return fmt.Errorf("QEMU does not run as root, and %s is not open to its group (chmod g+rw)", Device)
	}
	return nil
}
