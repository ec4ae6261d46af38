package hostnet

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestBindChoosesAPortAndHoldsIt(t *testing.T) {
	for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
		p := v1.Publication{HostIP: v1.Loopback, HostPort: new(int32(0)), Port: 5432, Protocol: protocol}
		socket, err := Bind(&p)
		if err != nil || *p.HostPort == 0 {
			t.Fatalf("bound %s, %v", p, err)
		}
		defer socket.Close()
		if _, err := Bind(&p); err == nil ||
			!strings.Contains(err.Error(), "it is already in use (choose another with -p PORT:5432") {
			t.Errorf("%s again: %v", p, err)
		}
	}
}

func TestClientsLeaveDescriptorsForCommands(t *testing.T) {
	for _, descriptors := range []int{1024, 4096, 20000, 1 << 20} {
		connections, udpClients := clientLimits(descriptors)
		if left := descriptors - 2*connections - udpClients; left < reservedDescriptors {
			t.Errorf("of %d descriptors, clients leave %d", descriptors, left)
		}
		if descriptors >= 20000 && (connections < 9000 || udpClients != maxUDPClients) {
			t.Errorf("%d descriptors allow only %d connections and %d UDP clients", descriptors, connections, udpClients)
		}
	}
}
