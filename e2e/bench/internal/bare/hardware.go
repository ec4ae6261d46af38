package bare

import (
	"errors"
	"slices"
	"strings"
)

// Hardware is a machine as its guest sees it, and the tuning of its backends.
type Hardware struct {
	args     []string
	cmdline  string
	emulated bool
	// cpuDriver is the device type of a vCPU.
	cpuDriver string
	// The IDs by which the devices know their backends, and by which virtio-mem is known.
	port, disk, memory string
	nics               []nic
	// overlay is the options of the root disk's node, but for its file's name. base is the ID
	// of its backing node.
	overlay, base string
}

// nic is the backend of a network interface.
type nic struct {
	id     string
	queues int
	vhost  bool
}

// CopyHardware takes the machine, its devices and the kernel's command line from another
// QEMU's arguments, so that the two sides cannot drift apart. Of the backends it takes the
// options and not the files. It leaves out the sandbox.
func CopyHardware(args []string) (Hardware, error) {
	var h Hardware
	var blockdevs []string
	for i := 1; i < len(args); i++ {
		switch option, value := args[i-1], args[i]; option {
		case "-append":
			h.cmdline = value
			continue
		case "-blockdev":
			blockdevs = append(blockdevs, value)
			continue
		case "-netdev":
			queues := 1 + strings.Count(property(value, "fds"), ":")
			h.nics = append(h.nics, nic{id: property(value, "id"), queues: queues, vhost: property(value, "vhost") == "on"})
			continue
		case "-cpu":
			model, _, _ := strings.Cut(value, ",")
			h.cpuDriver = model + "-x86_64-cpu"
		case "-device":
			h.noteDevice(value)
		case "-accel":
			h.emulated = strings.HasPrefix(value, "tcg")
		case "-machine", "-smp", "-m", "-object", "-global", "-bios", "-rtc":
		default:
			continue
		}
		h.args = append(h.args, args[i-1], args[i])
	}
	h.noteOverlay(blockdevs)
	if h.cmdline == "" || h.cpuDriver == "" || h.port == "" || h.base == "" || h.memory == "" || len(h.nics) == 0 {
		return Hardware{}, errors.New("the bare side needs -append, -cpu, and a virtio port, disk with a backing node, " +
			"memory device and NIC, but QEMU was run as: " + strings.Join(args, " "))
	}
	return h, nil
}

func (h *Hardware) noteDevice(device string) {
	switch driver, _, _ := strings.Cut(device, ","); driver {
	case "virtserialport":
		h.port = property(device, "chardev")
	case "virtio-blk-pci":
		h.disk = property(device, "drive")
	case "virtio-mem-pci":
		h.memory = property(device, "id")
	}
}

func (h *Hardware) noteOverlay(blockdevs []string) {
	for _, blockdev := range blockdevs {
		if property(blockdev, "node-name") == h.disk {
			options := slices.DeleteFunc(strings.Split(blockdev, ","), func(o string) bool {
				return strings.HasPrefix(o, "file.filename=")
			})
			h.overlay, h.base = strings.Join(options, ","), property(blockdev, "backing")
		}
	}
}

// diskArgs name the base as a node of its own. One that QEMU opened from the overlay's header
// would inherit direct I/O.
func (h Hardware) diskArgs(base, overlay string) []string {
	return []string{
		"-blockdev", "driver=qcow2,node-name=" + h.base + ",read-only=on,file.driver=file,file.filename=" +
			strings.ReplaceAll(base, ",", ",,"),
		"-blockdev", h.overlay + ",file.filename=" + overlay,
	}
}

// netdev is the option for the descriptors of a tap's queues, and of their vhost devices.
func (n nic) netdev(queues, vhosts []string) string {
	plural := ""
	if n.queues > 1 {
		plural = "s"
	}
	option := "tap,id=" + n.id + ",fd" + plural + "=" + strings.Join(queues, ":")
	if n.vhost {
		option += ",vhost=on,vhostfd" + plural + "=" + strings.Join(vhosts, ":")
	}
	return option
}

func property(options, name string) string {
	_, rest, _ := strings.Cut(","+options, ","+name+"=")
	value, _, _ := strings.Cut(rest, ",")
	return value
}
