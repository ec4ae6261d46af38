package bare

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// tap is the host's end of a NIC.
type tap struct {
	nic
	name string
	// first is the queue that QEMU never detaches. It keeps the device from one QEMU to the next.
	first *os.File
}

// openQueue makes the device if it is not there.
func (t tap) openQueue() (*os.File, error) {
	request, err := unix.NewIfreq(t.name)
	if err != nil {
		return nil, err
	}
	flags := uint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if t.queues > 1 {
		flags |= unix.IFF_MULTI_QUEUE
	}
	request.SetUint16(flags)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/net/tun: %w", err)
	}
	err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("open a queue of the tap device %s: %w", t.name, err)
	}
	return os.NewFile(uintptr(fd), t.name), nil
}

// openForQEMU returns the queues after the first, and a vhost device for every queue. They serve
// one QEMU: it aborts on a queue that another has detached, and a vhost device has one owner.
func (t tap) openForQEMU() (queues, vhosts []*os.File, err error) {
	queues, err = openMany(t.queues-1, t.openQueue)
	if err != nil || !t.vhost {
		return queues, nil, err
	}
	vhosts, err = openMany(t.queues, func() (*os.File, error) { return os.OpenFile("/dev/vhost-net", os.O_RDWR, 0) })
	if err != nil {
		closeAll(queues)
		return nil, nil, err
	}
	return queues, vhosts, nil
}

func openMany(count int, open func() (*os.File, error)) (files []*os.File, err error) {
	for range count {
		f, err := open()
		if err != nil {
			closeAll(files)
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

func closeTaps(taps []tap) {
	for _, t := range taps {
		t.first.Close()
	}
}
