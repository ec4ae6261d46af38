package main

import (
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/e2e/bench/internal/initapi"
)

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
