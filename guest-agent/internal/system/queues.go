package system

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

// channels is the kernel's struct ethtool_channels. A combined channel is a pair of queues.
type channels struct {
	command     uint32
	_           [3]uint32
	maxCombined uint32
	// OtherCounts are to be passed back as they were read.
	OtherCounts [3]uint32
	combined    uint32
}

// forVCPUs returns the request that suits the channels to so many vCPUs.
func (c channels) forVCPUs(vcpus int) (request channels, needed bool) {
	request = c
	request.command, request.combined = unix.ETHTOOL_SCHANNELS, min(uint32(vcpus), c.maxCombined)
	return request, request.combined != c.combined
}

// MatchQueues enables a queue pair for each vCPU on each interface, as far as it has them. It
// returns the interfaces less those that have only one pair, and so never need this.
func MatchQueues(interfaces []guestapi.Interface, vcpus int) (multiqueue []guestapi.Interface, failed error) {
	s, err := openNetSocket()
	if err != nil {
		return interfaces, fmt.Errorf("set the network's queues: %w", err)
	}
	defer s.close()
	for _, i := range interfaces {
		single, err := s.matchQueues(i.MAC, vcpus)
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("set the queues of interface %s for %d vCPUs: %w", i.MAC, vcpus, err))
		}
		if !single {
			multiqueue = append(multiqueue, i)
		}
	}
	return multiqueue, failed
}

// matchQueues finds the interface anew, since the workload may have renamed it.
func (s netSocket) matchQueues(mac string, vcpus int) (single bool, err error) {
	l, err := s.find(mac)
	if err != nil {
		return false, err
	}
	now := channels{command: unix.ETHTOOL_GCHANNELS}
	err = s.ethtool(l, &now)
	if err != nil {
		return false, err
	}
	request, needed := now.forVCPUs(vcpus)
	if needed {
		err = s.ethtool(l, &request)
	}
	return now.maxCombined <= 1, err
}

func (s netSocket) ethtool(l link, c *channels) error {
	return s.ioctl(unix.SIOCETHTOOL, unsafe.Pointer(&ifreq[*channels]{name: l, value: c}))
}
