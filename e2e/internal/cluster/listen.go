package cluster

import (
	"context"
	"net"
	"net/netip"
	"runtime"

	"github.com/vishvananda/netns"
)

// ListenAddress is where pods reach a listener that Listen has made.
func ListenAddress(port uint16) netip.AddrPort { return netip.AddrPortFrom(controlPlane.address, port) }

// Listen lets this process serve the cluster's pods, from the network of the control plane.
func (c *Cluster) Listen(port uint16) (net.Listener, error) {
	return fromNetwork(c.state.PIDs[controlPlane.name], func() (net.Listener, error) {
		return net.Listen("tcp", ListenAddress(port).String())
	})
}

// Dial connects to a TCP port from the network of a machine.
func (c *Cluster) Dial(ctx context.Context, machine string, address netip.AddrPort) (net.Conn, error) {
	return fromNetwork(c.state.PIDs[machine], func() (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address.String())
	})
}

// fromNetwork makes a socket in the network of a process.
func fromNetwork[T any](pid int, open func() (T, error)) (socket T, err error) {
	namespace, err := netns.GetFromPid(pid)
	if err != nil {
		return socket, err
	}
	defer namespace.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Never unlocked, so that no other goroutine runs in that namespace.
		runtime.LockOSThread()
		err = netns.Set(namespace)
		if err == nil {
			socket, err = open()
		}
	}()
	<-done
	return socket, err
}
