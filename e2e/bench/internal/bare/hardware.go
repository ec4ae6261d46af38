package bare

import (
	"errors"
	"strings"
)

// Hardware is a machine as its guest sees it.
type Hardware struct {
	args     []string
	cmdline  string
	emulated bool
	// cpuDriver is the device type of a vCPU.
	cpuDriver string
	// The IDs by which the devices know their back ends, and by which virtio-mem is known.
	port, disk, memory string
	nics               []string
}

// CopyHardware takes the machine, its devices and the kernel's command line from another
// QEMU's arguments, so that the two sides cannot drift apart. It leaves out the back ends
// and the sandbox.
func CopyHardware(args []string) (Hardware, error) {
	var h Hardware
	for i := 1; i < len(args); i++ {
		switch option, value := args[i-1], args[i]; option {
		case "-append":
			h.cmdline = value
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
	if h.cmdline == "" || h.cpuDriver == "" || h.port == "" || h.disk == "" || h.memory == "" || len(h.nics) == 0 {
		return Hardware{}, errors.New("the bare side needs -append, -cpu, and a virtio port, disk, memory device and NIC, but QEMU was run as: " + strings.Join(args, " "))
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
	case "virtio-net-pci":
		h.nics = append(h.nics, property(device, "netdev"))
	}
}

func property(device, name string) string {
	_, rest, _ := strings.Cut(device, ","+name+"=")
	value, _, _ := strings.Cut(rest, ",")
	return value
}
