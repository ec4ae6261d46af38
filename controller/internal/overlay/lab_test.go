package overlay

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/bellows-vm/bellows/internal/netdev"
)

const roleVariable = "BELLOWS_OVERLAY_TEST_ROLE"

// TestMain runs the tests again in a user and a network namespace, where they need no root
// and cannot touch the host's network.
func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "tests":
		os.Exit(m.Run())
	case "machine":
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	cmd := self("tests", os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "the tests, in a user namespace:", err)
		os.Exit(1)
	}
}

func self(role string, args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	// The race detector would otherwise sleep for a second at the exit of each of about 80 machines.
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	return cmd
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

// machine is an idle process in a network namespace of its own: a node, a pod or a guest.
type machine struct {
	t   *testing.T
	pid int
	ns  netns.NsHandle
	*netlink.Handle
}

func newMachine(t *testing.T) machine {
	t.Helper()
	cmd := self("machine")
	stdin, err := cmd.StdinPipe()
	must(t, err, cmd.Start())
	t.Cleanup(func() { must(t, stdin.Close(), cmd.Wait()) })
	ns, err := netns.GetFromPid(cmd.Process.Pid)
	must(t, err)
	handle, err := netlink.NewHandleAt(ns, syscall.NETLINK_ROUTE)
	must(t, err)
	t.Cleanup(func() { handle.Close(); ns.Close() })
	return machine{t, cmd.Process.Pid, ns, handle}
}

// try calls f in the machine's namespace, on a thread that ends with it.
func (m machine) try(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := netns.Set(m.ns)
		if err == nil {
			err = f()
		}
		result <- err
	}()
	return <-result
}

func (m machine) do(f func() error) {
	m.t.Helper()
	must(m.t, m.try(f))
}

func (m machine) link(name string) netlink.Link {
	m.t.Helper()
	link, err := m.LinkByName(name)
	must(m.t, err)
	return link
}

// cable joins two machines. Both ends are down.
func (m machine) cable(name string, peer machine, peerName string) {
	m.t.Helper()
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = name, peerName, netlink.NsPid(peer.pid)
	must(m.t, m.LinkAdd(veth))
}

func (m machine) up(name, address string) {
	m.t.Helper()
	link := m.link(name)
	must(m.t, netdev.Up(m.Handle, link, netip.MustParsePrefix(address)))
	m.do(func() error { return netdev.Enable(link, netdev.Forwarding) })
}

func (m machine) route(to netip.Prefix, via netip.Addr) {
	m.t.Helper()
	must(m.t, m.RouteAdd(&netlink.Route{Dst: netdev.IPNet(to), Gw: via.AsSlice()}))
}

func processes(machines ...machine) func() ([]int, error) {
	return func() (pids []int, _ error) {
		for _, m := range machines {
			pids = append(pids, m.pid)
		}
		return pids, nil
	}
}

type node struct {
	machine
	config Config
}

func (n node) sync() {
	n.t.Helper()
	n.do(func() error { return Sync(n.config) })
}

// twoNodes returns the ends of an overlay.
func twoNodes(t *testing.T) [2]node {
	t.Helper()
	nodes := [2]node{{machine: newMachine(t)}, {machine: newMachine(t)}}
	nodes[0].cable("eth0", nodes[1].machine, "eth0")
	underlay := [2]netip.Addr{netip.MustParseAddr("10.200.0.1"), netip.MustParseAddr("10.200.0.2")}
	for i := range nodes {
		n := &nodes[i]
		n.config = Config{
			Tunnel:  Tunnel{Port: 4789, VNI: 100},
			Address: netip.MustParsePrefix(fmt.Sprintf("10.100.0.%d/24", i+1)),
			Local:   underlay[i],
			Peers:   []netip.Addr{underlay[1-i]},
		}
		n.up("eth0", underlay[i].String()+"/24")
		n.do(dropInvalid)
		n.sync()
	}
	return nodes
}

// dropInvalid installs kube-proxy's rule.
func dropInvalid() error {
	table := netdev.NewTable("kube-proxy")
	table.Filter("forward", nftables.ChainHookForward)(netdev.Exprs{
		&expr.Ct{Key: expr.CtKeySTATE, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binaryutil.NativeEndian.PutUint32(expr.CtStateBitINVALID)},
	}, netdev.Drop())
	return table.Commit()
}

var (
	podAddress = netip.MustParsePrefix("10.244.0.2/24")
	podGateway = netip.MustParsePrefix("10.244.0.1/24")
)

// ordinaryPod knows nothing of the overlay, and sends everything to its node.
func (n node) ordinaryPod() machine {
	n.t.Helper()
	pod := newMachine(n.t)
	n.cable("cni0", pod, "eth0")
	n.up("cni0", podGateway.String())
	pod.up("eth0", podAddress.String())
	pod.route(netip.MustParsePrefix("10.0.0.0/8"), podGateway.Addr())
	return pod
}

// runnerPod is attached to the overlay, and has a bridge for a guest's tap.
func (n node) runnerPod() machine {
	n.t.Helper()
	pod := newMachine(n.t)
	n.do(func() error {
		_, err := Attach(fmt.Sprint(pod.pid), "overlay", processes(pod))
		return err
	})
	uplink := pod.link("overlay")
	pod.do(func() error {
		bridge, err := netdev.Bridge("bridge", nil)
		if err == nil {
			err = netdev.Attach(uplink, bridge)
		}
		if err == nil {
			err = netdev.Up(netdev.Here, bridge)
		}
		return err
	})
	return pod
}
