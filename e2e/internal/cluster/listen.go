package cluster

import (
	"net"
	"net/netip"
	"runtime"

	"github.com/vishvananda/netns"
)

// ListenAddress is where pods reach a listener that Listen has made.
func ListenAddress(port uint16) netip.AddrPort { return netip.AddrPortFrom(controlPlane.address, port) }

// Listen lets this process serve the cluster's pods, from the network of the control plane.
func (c *Cluster) Listen(port uint16) (l net.Listener, err error) {
	namespace, err := netns.GetFromPid(c.state.PIDs[controlPlane.name])
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Never unlocked, so that no other goroutine runs in that namespace.
		runtime.LockOSThread()
		if err = netns.Set(namespace); err == nil {
			l, err = net.Listen("tcp", ListenAddress(port).String())
		}
	}()
	<-done
	return l, err
}
