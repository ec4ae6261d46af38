package guestapi_test

import (
	"slices"
	"testing"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

func TestParseSysctls(t *testing.T) {
	got, err := guestapi.ParseSysctls("# comment\n; another\n\n  vm.swappiness = 10\r\n" +
		"-net.ipv4.tcp_rmem=1 2 3\nnet.ipv4.conf.eth0/7.forwarding=1\nnet/ipv4/conf/eth0.7/rp_filter=0\n" +
		"kernel.core_pattern=|/bin/dump a=b\nkernel.domainname=")
	want := []guestapi.Sysctl{
		{Path: "vm/swappiness", Value: "10"},
		{Path: "net/ipv4/tcp_rmem", Value: "1 2 3", Optional: true},
		{Path: "net/ipv4/conf/eth0.7/forwarding", Value: "1"},
		{Path: "net/ipv4/conf/eth0.7/rp_filter", Value: "0"},
		{Path: "kernel/core_pattern", Value: "|/bin/dump a=b"},
		{Path: "kernel/domainname"},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadSysctls(t *testing.T) {
	for _, line := range []string{"vm.swappiness", "=1", "-=1", "vm swappiness=1", "vm..swappiness=1", "/etc/passwd=1",
		"vm/../../x=1", "vm.//.//.x=1"} {
		if got, err := guestapi.ParseSysctls(line); err == nil {
			t.Errorf("%q was read as %+v", line, got)
		}
	}
}
