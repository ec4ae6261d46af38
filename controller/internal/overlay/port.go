package overlay

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
)

// ErrNotYet means that the caller should try again shortly.
var ErrNotYet = errors.New("the pod's network namespace or the overlay's bridge does not exist yet")

// Attach gives a pod an interface to the overlay unless it has one, and reports whether it created it. The
// interface goes into the network namespace of the first of the pod's processes that is not in the node's, and
// lasts as long as that namespace.
func Attach(podUID, name string, processes func() ([]int, error)) (made bool, err error) {
	bridge, err := findLink(bridgeName)
	if err != nil {
		return false, err
	}
	if bridge == nil {
		return false, ErrNotYet
	}
	port, err := findLink(portName(podUID))
	if err == nil && port == nil {
		made = true
		port, err = addPort(portName(podUID), name, bridge.Attrs().MTU, processes)
	}
	if err != nil {
		return false, err
	}
	// This also finishes the work of a daemon that was stopped half-way.
	return made, netdev.Attach(port, bridge)
}

const portPrefix = "blw"

// portName is the node's end of a pod's veth pair. That it exists is the only record of
// the attachment.
func portName(podUID string) string {
	sum := sha256.Sum256([]byte(podUID))
	return (portPrefix + hex.EncodeToString(sum[:]))[:unix.IFNAMSIZ-1]
}

func addPort(name, peerName string, mtu int, processes func() ([]int, error)) (netlink.Link, error) {
	pids, err := processes()
	if err != nil {
		return nil, err
	}
	here, err := namespaceOf("thread-self")
	if err != nil {
		return nil, err
	}
	for _, pid := range pids {
		// A container runtime's helpers join the pod's cgroup before its namespaces, if ever.
		if there, err := namespaceOf(fmt.Sprint(pid)); err == nil && !os.SameFile(here, there) {
			return addVeth(name, peerName, mtu, pid)
		}
	}
	return nil, ErrNotYet
}

// namespaceOf identifies a process's network namespace by a file that is distinct in each namespace. Reading
// /proc/PID/ns/net would need CAP_SYS_PTRACE.
func namespaceOf(process string) (os.FileInfo, error) {
	return os.Stat("/proc/" + process + "/net/dev")
}

func addVeth(name, peerName string, mtu, pid int) (netlink.Link, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = name, mtu
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = peerName, netlink.NsPid(pid)
	if err := netlink.LinkAdd(veth); errors.Is(err, unix.ESRCH) {
		return nil, ErrNotYet
	} else if err != nil {
		return nil, fmt.Errorf("create the interface %s in the pod: %w", peerName, err)
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("look up %s: %w", name, err)
	}
	if link.Attrs().NetNsID < 0 {
		// Both ends are here: since the check, the PID has been reused by a process in the node's namespace.
		if err := netlink.LinkDel(link); err != nil {
			return nil, fmt.Errorf("remove %s: %w", name, err)
		}
		return nil, ErrNotYet
	}
	return link, nil
}
