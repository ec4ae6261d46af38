package overlay

import (
	"errors"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
)

// remotes returns where the node sends frames, by flooding or by what it has learned.
func (n node) remotes() (remotes []string) {
	n.t.Helper()
	entries, err := n.NeighList(n.link(tunnelName).Attrs().Index, unix.AF_BRIDGE)
	must(n.t, err)
	for _, entry := range entries {
		if entry.IP != nil {
			remotes = append(remotes, entry.IP.String())
		}
	}
	slices.Sort(remotes)
	return remotes
}

func TestPeersComeAndGo(t *testing.T) {
	nodes := twoNodes(t)
	n := nodes[0]
	// This teaches the node a MAC address behind the peer that is about to go.
	n.dial("tcp4", newGuest(t, nodes[1].runnerPod()).address)
	for _, want := range [][]string{{"10.200.0.3", "10.200.0.4"}, {"10.200.0.4"}, nil} {
		n.config.Peers = nil
		for _, peer := range want {
			n.config.Peers = append(n.config.Peers, netip.MustParseAddr(peer))
		}
		n.sync()
		if got := n.remotes(); !slices.Equal(got, want) {
			t.Errorf("the remotes are %v, want %v", got, want)
		}
	}
}

func TestSyncChangesOnlyWhatDiffers(t *testing.T) {
	n := twoNodes(t)[0]
	indexes := func() [2]int { return [2]int{n.link(bridgeName).Attrs().Index, n.link(tunnelName).Attrs().Index} }
	before := indexes()
	must(t, n.LinkSetMTU(n.link("eth0"), 9000))
	n.config.Address = netip.MustParsePrefix("10.100.0.9/24")
	n.sync()
	if indexes() != before {
		t.Error("a device was made anew")
	}
	for _, name := range []string{bridgeName, tunnelName} {
		if mtu := n.link(name).Attrs().MTU; mtu != 8950 {
			t.Errorf("the MTU of %s is %d, want 8950", name, mtu)
		}
	}
	bridge := n.link(bridgeName)
	addresses, err := n.AddrList(bridge, netlink.FAMILY_V4)
	must(t, err)
	if len(addresses) != 1 || addresses[0].IPNet.String() != "10.100.0.9/24" {
		t.Errorf("the bridge has %v, want only the new address", addresses)
	}
	if mac := bridge.Attrs().HardwareAddr; !slices.Equal(mac, netdev.MAC(n.config.Address.Addr())) {
		t.Errorf("the bridge kept the MAC address %s", mac)
	}

	n.config.VNI++
	n.sync()
	if tunnel := n.link(tunnelName).(*netlink.Vxlan); tunnel.VxlanId != n.config.VNI || tunnel.MasterIndex != before[0] ||
		len(n.remotes()) != 1 {
		t.Errorf("with a new VNI, the tunnel is %+v, to %v", tunnel, n.remotes())
	}
}

func TestAttach(t *testing.T) {
	n, pod := twoNodes(t)[0], newMachine(t)
	attach := func(on machine, in ...machine) (made bool, err error) {
		err = on.try(func() (err error) {
			made, err = Attach("uid", "overlay", processes(in...))
			return err
		})
		return made, err
	}
	if _, err := attach(newMachine(t), pod); !errors.Is(err, ErrNotYet) {
		t.Errorf("with no bridge: %v, want ErrNotYet", err)
	}
	ended, helper := machine{pid: 1 << 30}, n.machine
	if _, err := attach(n.machine, ended, helper); !errors.Is(err, ErrNotYet) {
		t.Errorf("with no sandbox: %v, want ErrNotYet", err)
	}
	if made, err := attach(n.machine, ended, helper, pod); !made || err != nil {
		t.Fatalf("with a sandbox: %t, %v", made, err)
	}
	if mtu := pod.link("overlay").Attrs().MTU; mtu != 1450 {
		t.Errorf("the pod's MTU is %d, want 1450", mtu)
	}

	must(t, n.LinkSetNoMaster(n.link(portName("uid"))))
	if made, err := attach(n.machine, pod); made || err != nil {
		t.Errorf("a second time: %t, %v", made, err)
	}
	if n.link(portName("uid")).Attrs().MasterIndex != n.link(bridgeName).Attrs().Index {
		t.Error("the port was not put back on the bridge")
	}
}

func TestReusedPIDLeavesNothingOnTheNode(t *testing.T) {
	n := twoNodes(t)[0]
	err := n.try(func() error {
		_, err := addVeth("port", "overlay", 1450, n.pid)
		return err
	})
	if _, lookup := n.LinkByName("overlay"); !errors.Is(err, ErrNotYet) || lookup == nil {
		t.Errorf("got %v; the interface is on the node: %t", err, lookup == nil)
	}
}
