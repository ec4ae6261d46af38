package qemu

import (
	"context"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/units"
)

// Drive is a raw disk beside the root disk.
type Drive struct {
	// Serial is also its name inside QEMU.
	Serial string `json:"serial"`
	// Volume identifies the content of a disk that both ends of a migration open. A disk
	// without it is copied.
	Volume   string `json:"volume,omitempty"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// drives keeps QEMU's defaults for flushes, which it passes on, and for locks, which keep a
// second QEMU on the host, or on a file system that shares locks, from writing.
func (c *command) drives(drives []Drive, files []*os.File) {
	const firstSet = 3
	onOff := map[bool]string{true: "on", false: "off"}
	for i, d := range drives {
		driver := "file"
		if info, err := files[i].Stat(); err == nil && info.Mode()&fs.ModeDevice != 0 {
			driver = "host_device"
		}
		flags, _ := unix.FcntlInt(files[i].Fd(), unix.F_GETFL, 0)
		c.add("-add-fd", "fd=%d,set=%d", c.inherit(files[i]), firstSet+i)
		c.add("-blockdev", "driver=raw,node-name=%s,discard=unmap,read-only=%s,cache.direct=%s,file.driver=%s,file.filename=/dev/fdset/%d",
			d.Serial, onOff[d.ReadOnly], onOff[flags&unix.O_DIRECT != 0], driver, firstSet+i)
		c.add("-device", "virtio-blk-pci,addr=%x,disable-legacy=on,drive=%s,serial=%[2]s,num-queues=1,werror=enospc", slotFirstDrive+i, d.Serial)
	}
}

// GrowDrive makes a drive that large, and tells the guest's driver.
func (p *Process) GrowDrive(ctx context.Context, serial string, size units.Bytes) error {
	return p.monitor.Call(ctx, "block_resize", struct {
		Node string      `json:"node-name"`
		Size units.Bytes `json:"size"`
	}{serial, size}, nil)
}

// CopiedDisks names the disks that a migration copies, the root disk first.
func (h Hardware) CopiedDisks() []string {
	names := []string{RootDisk}
	for _, d := range h.Drives {
		if d.Volume == "" {
			names = append(names, d.Serial)
		}
	}
	return names
}
