package main

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/e2e/bench/internal/initapi"
)

// portPath is the one port of the first virtio device.
const portPath = "/dev/vport0p1"

// serve answers the host for as long as the guest runs.
func serve() {
	bootMemory := memTotal()
	port := openWhenThere(portPath, unix.O_RDWR)
	for buffer := make([]byte, 64); ; {
		_, err := unix.Write(port, []byte(initapi.OK+"\n"))
		must("answer the host", err)
		// The host sends one short line and waits, so a read is a request.
		n, err := unix.Read(port, buffer)
		must("hear the host", err)
		switch request, argument, _ := strings.Cut(strings.TrimSpace(string(buffer[:n])), " "); request {
		case initapi.AwaitMemory:
			want := bootMemory + number(argument)
			poll(func() bool { return memTotal() == want })
		case initapi.OnlineCPU:
			online := openWhenThere("/sys/devices/system/cpu/cpu"+argument+"/online", unix.O_WRONLY)
			// This returns when the vCPU is online.
			_, err := unix.Write(online, []byte("1"))
			must("turn on vCPU "+argument, err)
			unix.Close(online)
		default:
			must("request "+request, os.ErrInvalid)
		}
	}
}

func openWhenThere(path string, mode int) (fd int) {
	var err error
	poll(func() bool {
		fd, err = unix.Open(path, mode, 0)
		// A device's node is there a moment before the device answers to it.
		return err != unix.ENOENT && err != unix.ENXIO
	})
	must("open "+path, err)
	return fd
}

func memTotal() uint64 {
	var info unix.Sysinfo_t
	must("sysinfo", unix.Sysinfo(&info))
	return info.Totalram * uint64(info.Unit)
}
