package hostnet

import (
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/cli/internal/store"
)

func TestBindChoosesAPortAndHoldsIt(t *testing.T) {
	for _, udp := range []bool{false, true} {
		p := store.Publication{Guest: 5432, UDP: udp}
		socket, err := Bind(&p)
		if err != nil || p.Host == 0 {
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
		if descriptors >= 20000 && (connections != maxConnections || udpClients != maxUDPClients) {
			t.Errorf("%d descriptors allow only %d connections and %d UDP clients", descriptors, connections, udpClients)
		}
	}
}
