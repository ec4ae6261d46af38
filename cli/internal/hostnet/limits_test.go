package hostnet

import "testing"

func TestClientsLeaveDescriptorsForCommands(t *testing.T) {
	for _, descriptors := range []int{1024, 4096, 20000, 1 << 20} {
		connections, udpClients := clientLimits(descriptors)
		if left := descriptors - 2*connections - udpClients; left < ownDescriptors {
			t.Errorf("of %d descriptors, clients leave %d", descriptors, left)
		}
		if descriptors >= 20000 && (connections != maxConnections || udpClients != maxUDPClients) {
			t.Errorf("%d descriptors allow only %d connections and %d UDP clients", descriptors, connections, udpClients)
		}
	}
}
