package store

import (
	"net/netip"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// firstRelease is what the first release kept in vm.json beside the VM, whose spec had no network.
type firstRelease struct {
	Publish []struct {
		Host  int32 `json:"host"`
		Guest int32 `json:"guest"`
		UDP   bool  `json:"udp"`
	} `json:"publish"`
	Outbound bool `json:"outbound"`
}

func (r firstRelease) migrate(n *v1.Network) {
	n.Outbound = n.Outbound || r.Outbound
	for _, p := range r.Publish {
		protocol := corev1.ProtocolTCP
		if p.UDP {
			protocol = corev1.ProtocolUDP
		}
		n.Publish = append(n.Publish, v1.Publication{HostPort: &p.Host, Port: p.Guest, Protocol: protocol})
	}
}

// boundPorts is the annotation in which a supervisor of the first release lists its ports.
const boundPorts = "vm.neon.tech/published-ports"

// Complete adds to a running VM what a supervisor of the first release does not report in its spec and status.
func (r Record) Complete(vm *v1.VirtualMachine) {
	if r.VM != nil {
		// This cannot change while a VM runs.
		vm.Spec.Network = *r.VM.Spec.Network.DeepCopy()
	}
	for _, text := range strings.Split(vm.Annotations[boundPorts], ",") {
		host, guest, _ := strings.Cut(text, "->")
		number, protocol, _ := strings.Cut(guest, "/")
		address, err1 := netip.ParseAddrPort(host)
		port, err2 := strconv.ParseUint(number, 10, 16)
		if err1 == nil && err2 == nil {
			vm.Status.Published = append(vm.Status.Published, v1.Publication{
				HostIP: v1.Loopback, HostPort: new(int32(address.Port())), Port: int32(port),
				Protocol: corev1.Protocol(strings.ToUpper(protocol)),
			})
		}
	}
	delete(vm.Annotations, boundPorts)
}
