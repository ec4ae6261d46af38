// Command bare-init is PID 1 of the benchmark's bare guest. It does the least that lets
// the workload serve and a resize be confirmed.
package main

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/e2e/bench/internal/initapi"
)

func main() {
	if os.Getpid() != 1 {
		println("bare-init runs only as a guest's init")
		os.Exit(2)
	}
	argv, env, user := readList(initapi.ArgvFile), readList(initapi.EnvFile), read(initapi.UserFile)
	mountRoot()
	configureNetwork()
	_, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{
		Env: env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Credential: lookUp(user)},
	})
	must("start the workload", err)
	serve()
}

// must ends the init, which ends QEMU. The host then shows the console.
func must(what string, err error) {
	if err != nil {
		println("bare-init: " + what + ": " + err.Error())
		os.Exit(1)
	}
}

func read(path string) string {
	data, err := os.ReadFile(path)
	must("read a file", err)
	return string(data)
}

func readList(path string) []string { return strings.Split(read(path), "\x00") }

// poll calls done until it is true. It sleeps in the kernel: Go's timers cost an emulated
// CPU far more, and that would be taken from the work that is being timed.
// For the same reason it looks less often in a long wait, which it then overshoots by at
// most a thirty-second.
func poll(done func() bool) {
	const shortestNanos = 1e6
	for slept := int64(0); !done(); {
		nanos := max(shortestNanos, slept/32)
		interval := unix.NsecToTimespec(nanos)
		_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&interval)), 0, 0)
		slept += nanos
	}
}

func mountRoot() {
	mount("devtmpfs", "/dev", "devtmpfs", "")
	mount("/dev/vda", "/root", "ext4", "noinit_itable")
	must("enter the root disk", unix.Chroot("/root"))
	must("enter the root disk", unix.Chdir("/"))
	mount("devtmpfs", "/dev", "devtmpfs", "")
	mount("tmpfs", "/dev/shm", "tmpfs", "")
	mount("proc", "/proc", "proc", "")
	mount("sysfs", "/sys", "sysfs", "")
}

func mount(source, target, kind, options string) {
	must("make "+target, os.MkdirAll(target, 0o755))
	must("mount "+target, unix.Mount(source, target, kind, 0, options))
}

func configureNetwork() {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	must("open a socket", err)
	defer unix.Close(socket)
	request, err := unix.NewIfreq("eth0")
	must("name eth0", err)
	must("encode the address", request.SetInet4Addr(initapi.GuestAddress[:]))
	must("set the address", unix.IoctlIfreq(socket, unix.SIOCSIFADDR, request))
	request.SetUint16(unix.IFF_UP)
	must("bring up eth0", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

func lookUp(user string) *syscall.Credential {
	// An image that runs as root need not have /etc/passwd.
	if user == "root" {
		return nil
	}
	for line := range strings.Lines(read("/etc/passwd")) {
		if fields := strings.Split(line, ":"); len(fields) > 3 && fields[0] == user {
			return &syscall.Credential{Uid: uint32(number(fields[2])), Gid: uint32(number(fields[3]))}
		}
	}
	must("look up the user "+user, os.ErrNotExist)
	return nil
}

func number(text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 64)
	must("read a number", err)
	return n
}
