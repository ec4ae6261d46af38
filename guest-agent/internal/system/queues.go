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
	// OtherCounts must be passed back unchanged.
	OtherCounts [3]uint32
	combined    uint32
}

// forVCPUs returns the request that sets one channel per vCPU.
func (c channels) forVCPUs(vcpus int) (request channels, needed bool) {
	request = c
	request.command, request.combined = unix.ETHTOOL_SCHANNELS, min(uint32(vcpus), c.maxCombined)
	return request, request.combined != c.combined
}

// MatchQueues enables one queue pair per vCPU on each interface, up to its maximum. It reports whether any may have
// more than one pair. If not, no other call is needed.
func MatchQueues(interfaces []guestapi.Interface, vcpus int) (multiqueue bool, failed error) {
	s, err := openNetSocket()
	if err != nil {
		return true, fmt.Errorf("set the network's queues: %w", err)
	}
	defer s.close()
	for _, i := range interfaces {
		single, err := s.matchQueues(i.MAC, vcpus)
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("set the queues of interface %s for %d vCPUs: %w", i.MAC, vcpus, err))
		}
		multiqueue = multiqueue || !single
	}
	return multiqueue, failed
}

// matchQueues looks the interface up each time, because the workload may have renamed it.
func (s netSocket) matchQueues(mac string, vcpus int) (single bool, err error) {
	l, err := s.find(mac)
	if err != nil {
		return false, err
	}
	now := channels{command: unix.ETHTOOL_GCHANNELS}
	if err := s.ethtool(l, &now); err != nil {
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
