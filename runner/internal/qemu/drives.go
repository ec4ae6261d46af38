package qemu

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Drive is a disk other than the root disk. Its Serial is also its node name in QEMU.
type Drive struct {
	Serial string `json:"serial"`
	// Volume is the UUID of a volume's file system. It is empty for an empty disk and for swap.
	Volume   string `json:"volume,omitempty"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// disks keeps QEMU's defaults for flushes, which it passes on, and for locks, which keep a second QEMU on the same host
// or shared file system from writing.
func (c *command) disks(cfg Config, nativeAIO bool) {
	const firstSet = 3
	h := cfg.Hardware
	// Full storage pauses the guest. If it got the error, Linux would drop the write but keep its page as if written, and
	// a database that recovered from that cache would lose commits.
	options := fmt.Sprintf("num-queues=%d,werror=enospc", h.QueueCount())
	if cfg.hasIOThread() {
		c.add("-object", "iothread,id=%s", ioThread)
		options += ",iothread=" + ioThread
	}
	caching := func(f *os.File) string {
		switch direct := isDirect(f); {
		case direct && nativeAIO:
			return "cache.direct=on,file.aio=native"
		case direct:
			return "cache.direct=on"
		default:
			return "cache.direct=off"
		}
	}

	c.add("-add-fd", "fd=%d,set=1", c.inherit(cfg.Base))
	c.add("-add-fd", "fd=%d,set=2", c.inherit(cfg.Overlay))
	// Only JSON can say "no backing file", whatever the image's header names. The base stays in
	// the host's cache, which VMs of one image share.
	format := `"backing":null,"driver":"qcow2"`
	if cfg.RawBase {
		format = `"driver":"raw"`
	}
	c.add("-blockdev", `{"node-name":"base","read-only":true,%s,"file":{"driver":"file","filename":"/dev/fdset/1"}}`,
		format)
	c.add("-blockdev",
		"driver=qcow2,node-name=%s,backing=base,discard=unmap,%s,file.driver=file,file.filename=/dev/fdset/2",
		RootDisk, caching(cfg.Overlay))
	c.add("-device", "virtio-blk-pci,addr=%x,disable-legacy=on,drive=%s,serial=%s,%s",
		slotRootDisk, RootDisk, guestapi.RootDiskSerial, options)

	for i, d := range h.Drives {
		f, format, driver, readOnly := cfg.Drives[i], "raw", "file", "off"
		if IsDevice(f) {
			driver = "host_device"
		}
		if base := cfg.Backings[d.Serial]; base != nil {
			set := firstSet + len(h.Drives) + i
			format = "qcow2,backing=base-" + d.Serial
			c.add("-add-fd", "fd=%d,set=%d", c.inherit(base), set)
			c.add("-blockdev", "driver=raw,node-name=base-%s,read-only=on,file.driver=file,file.filename=/dev/fdset/%d",
				d.Serial, set)
		}
		if d.ReadOnly {
			readOnly = "on"
		}
		c.add("-add-fd", "fd=%d,set=%d", c.inherit(f), firstSet+i)
		c.add("-blockdev", "driver=%s,node-name=%s,discard=unmap,read-only=%s,%s,file.driver=%s,file.filename=/dev/fdset/%d",
			format, d.Serial, readOnly, caching(f)+locking(f), driver, firstSet+i)
		c.add("-device", "virtio-blk-pci,addr=%x,disable-legacy=on,drive=%s,serial=%[2]s,%s",
			slotFirstDrive+i, d.Serial, options)
	}
}

// locking turns QEMU's locks off on SMB. They are shared locks on bytes of the first block, which SMB enforces
// against their own holder, so the guest could not write its superblock.
func locking(f *os.File) string {
	var stat unix.Statfs_t
	err := unix.Fstatfs(int(f.Fd()), &stat)
	if err == nil && (stat.Type == unix.CIFS_SUPER_MAGIC || stat.Type == unix.SMB2_SUPER_MAGIC) {
		return ",file.locking=off"
	}
	return ""
}

// IsDevice reports whether a disk is a block device.
func IsDevice(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&fs.ModeDevice != 0
}

func isDirect(f *os.File) bool {
	flags, err := unix.FcntlInt(f.Fd(), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_DIRECT != 0
}

// bypassCache keeps the host from caching what the guest caches too, where the file system allows it.
func bypassCache(f *os.File) {
	flags, err := unix.FcntlInt(f.Fd(), unix.F_GETFL, 0)
	if err == nil {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, flags|unix.O_DIRECT)
	}
}

// hasAIOCapacity reports whether the host-wide limit on AIO requests leaves enough for this QEMU and for others that
// start at the same time. Past the limit, QEMU 7.2 does not start.
func hasAIOCapacity() bool {
	const reserve = 8 * 2048
	read := func(name string) int {
		text, _ := os.ReadFile("/proc/sys/fs/" + name)
		n, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return n
	}
	return read("aio-nr")+reserve <= read("aio-max-nr")
}

// GrowDrive makes a drive that large, and tells the guest's driver.
func (p *Process) GrowDrive(ctx context.Context, serial string, size units.Bytes) error {
	return p.monitor.Call(ctx, "block_resize", object{"node-name": serial, "size": size}, nil)
}

// driveSize returns the size that QEMU has for a drive, which is less than its file's until GrowDrive.
func (p *Process) driveSize(ctx context.Context, serial string) (units.Bytes, error) {
	var nodes []struct {
		Name  string `json:"node-name"`
		Image struct {
			Size units.Bytes `json:"virtual-size"`
		} `json:"image"`
	}
	err := p.monitor.Call(ctx, "query-named-block-nodes", object{"flat": true}, &nodes)
	for _, n := range nodes {
		if n.Name == serial {
			return n.Image.Size, nil
		}
	}
	return 0, cmp.Or(err, fmt.Errorf("QEMU has no drive %s", serial))
}

// ThrottleDisks puts all disks in one throttle group. It applies to the devices and not to their block nodes, so it
// does not slow a migration's mirror.
func (p *Process) ThrottleDisks(ctx context.Context, limits runnerapi.DiskLimits) error {
	var disks []struct {
		Device string `json:"qdev"`
	}
	err := p.monitor.Call(ctx, "query-block", nil, &disks)
	for _, d := range disks {
		if err == nil && d.Device != "" {
			err = p.monitor.Call(ctx, "block_set_io_throttle", object{
				"id": d.Device, "group": "disks", "iops": limits.IOPS, "bps": limits.Bandwidth,
				"iops_rd": 0, "iops_wr": 0, "bps_rd": 0, "bps_wr": 0,
			}, nil)
		}
	}
	if err != nil {
		return fmt.Errorf("limit the disks: %w", err)
	}
	return nil
}
