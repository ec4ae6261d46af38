package system

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

func TestChannelsFollowTheVCPUs(t *testing.T) {
	for name, c := range map[string]struct {
		most, now, want uint32
		vcpus           int
	}{
		"grow":               {most: 8, now: 1, vcpus: 4, want: 4},
		"shrink":             {most: 8, now: 4, vcpus: 2, want: 2},
		"beyond the maximum": {most: 8, now: 4, vcpus: 12, want: 8},
		"no change":          {most: 8, now: 2, vcpus: 2, want: 2},
		"a single queue":     {most: 1, now: 1, vcpus: 4, want: 1},
	} {
		got, needed := channels{command: unix.ETHTOOL_GCHANNELS, maxCombined: c.most, combined: c.now}.forVCPUs(c.vcpus)
		if got.command != unix.ETHTOOL_SCHANNELS || got.combined != c.want || needed != (c.want != c.now) {
			t.Errorf("%s: got %+v, needed %t", name, got, needed)
		}
	}
}

func TestInterfaceThatFailsIsTriedAgain(t *testing.T) {
	again, err := MatchQueues([]guestapi.Interface{{MAC: "none"}, {MAC: "nor this"}}, 2)
	if err == nil || !again {
		t.Errorf("again %t: %v", again, err)
	}
}
