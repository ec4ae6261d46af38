// Command bare-init is PID 1 of the benchmark's bare guest. It does the least that lets
// the workload serve and a resize be confirmed.
package main

import (
	"os"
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
