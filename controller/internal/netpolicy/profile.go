package netpolicy

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// PortsAnnotation on a VM opens ports on the overlay beyond guest.ports, which are fixed. It is a
// list such as "6432,8125/UDP".
const PortsAnnotation = "vm.neon.tech/overlay-ports"

// Profile is what a policy sees of a pod, and of a VM by way of its pod.
type Profile struct {
	Labels map[string]string `json:"labels,omitempty"`
	IP     netip.Addr        `json:"ip,omitzero"`
	// Ports are those that a VM has open on the overlay.
	Ports []v1.Port `json:"ports,omitempty"`
}

// ProfileOf takes the VM's pod, or nil if that is not at hand.
func ProfileOf(vm *v1.VirtualMachine, pod *corev1.Pod) Profile {
	// The webhook has refused an annotation that does not parse.
	more, _ := ParsePorts(vm.Annotations[PortsAnnotation])
	p := Profile{Labels: map[string]string{}, Ports: slices.Concat(vm.Spec.Guest.Ports, more)}
	p.IP, _ = netip.ParseAddr(vm.Status.PodIP)
	if pod != nil {
		p.Labels = pod.Labels
		return p
	}
	maps.Copy(p.Labels, vm.Labels)
	p.Labels[runnerpod.NameLabel], p.Labels[runnerpod.RunnerLabel] = vm.Name, vm.Name
	return p
}

// Encode returns the text that Decode reads.
func (p Profile) Encode() string {
	data, _ := json.Marshal(p) // These types cannot fail.
	return string(data)
}

// Decode is false for a text that is no Profile.
func Decode(text string) (p Profile, ok bool) {
	err := json.Unmarshal([]byte(text), &p)
	return p, err == nil
}

// ParsePorts reads the value of PortsAnnotation.
func ParsePorts(list string) (ports []v1.Port, err error) {
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		digits, udp := strings.CutSuffix(item, "/UDP")
		port := v1.Port{Protocol: corev1.ProtocolUDP}
		if !udp {
			digits, port.Protocol = strings.TrimSuffix(item, "/TCP"), corev1.ProtocolTCP
		}
		number, err := strconv.ParseUint(digits, 10, 16)
		if err != nil || number == 0 {
			return nil, fmt.Errorf("%q is not a port from 1 to 65535, such as 6432 or 8125/UDP", item)
		}
		port.Port = int32(number)
		ports = append(ports, port)
	}
	return ports, nil
}
