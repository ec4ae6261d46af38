package qemu

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

const vhostNetDevice = "/dev/vhost-net"

// openVhost returns a descriptor of vhost-net for each queue of each tap. Where the host refuses
// it returns none, and QEMU carries the packets, which offers the guest all that vhost-net does.
func openVhost(taps [][]*os.File) (vhost [][]*os.File) {
	for i, queues := range taps {
		vhost = append(vhost, nil)
		for range queues {
			f, err := os.OpenFile(vhostNetDevice, os.O_RDWR, 0)
			if err != nil {
				CloseAll(vhost)
				return nil
			}
			vhost[i] = append(vhost[i], f)
		}
	}
	return vhost
}

// CloseAll closes the descriptors of some queues.
func CloseAll(devices [][]*os.File) {
	for _, queues := range devices {
		for _, f := range queues {
			f.Close()
		}
	}
}

func (c *command) network(h Hardware, taps, vhost [][]*os.File) {
	for i, mac := range h.MACs {
		backend := c.inheritQueues("fd", taps[i])
		if vhost != nil {
			backend += ",vhost=on," + c.inheritQueues("vhostfd", vhost[i])
		}
		c.add("-netdev", "tap,id=net%d,%s", i, backend)
		device := fmt.Sprintf("virtio-net-pci,addr=%x,disable-legacy=on,netdev=net%d,mac=%s,romfile=", slotFirstNIC+i, i, mac)
		if pairs := h.QueueCount(); pairs > 1 {
			// An interrupt for each queue, for the control queue and for changes of configuration.
			device += fmt.Sprint(",mq=on,vectors=", 2*pairs+2)
		}
		for _, offload := range h.DisabledOffloads {
			device += "," + offload + "=off"
		}
		c.add("-device", "%s", device)
	}
}

// inheritQueues returns an option such as fd=5 for one queue, and fds=5:6 for more.
func (c *command) inheritQueues(option string, queues []*os.File) string {
	var numbers []string
	for _, f := range queues {
		numbers = append(numbers, strconv.Itoa(c.inherit(f)))
	}
	if len(numbers) > 1 {
		option += "s"
	}
	return option + "=" + strings.Join(numbers, ":")
}
