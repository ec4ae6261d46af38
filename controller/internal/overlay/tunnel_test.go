package overlay

import (
	"net/netip"
	"slices"
	"testing"
	"time"
)

func TestOnlyANodeThatTheTunnelReachesAnswers(t *testing.T) {
	nodes := twoNodes(t)
	there, absent := nodes[1].config.Address.Addr(), netip.MustParseAddr("10.100.0.77")
	peers := []netip.Addr{there, absent}
	await := func(want ...netip.Addr) {
		t.Helper()
		var silent []netip.Addr
		for deadline := time.Now().Add(time.Minute); !slices.Equal(silent, want); <-time.After(10 * time.Millisecond) {
			nodes[0].do(func() (err error) {
				Probe(peers)
				silent, err = Unreachable(peers)
				return err
			})
			if time.Now().After(deadline) {
				t.Fatalf("silent: %v, want %v", silent, want)
			}
		}
	}
	// As if a firewall stopped the tunnel.
	nodes[1].config.Port++
	nodes[1].sync()
	await(there, absent)
	nodes[1].config.Port--
	nodes[1].sync()
	await(absent)
}
