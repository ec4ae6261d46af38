package hostnet_test

import (
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/cli/internal/hostnet"
	"github.com/bellows-vm/bellows/cli/internal/store"
)

func TestBindChoosesAPortAndHoldsIt(t *testing.T) {
	for _, udp := range []bool{false, true} {
		p := store.Publication{Guest: 5432, UDP: udp}
		socket, err := hostnet.Bind(&p)
		if err != nil || p.Host == 0 {
			t.Fatalf("bound %s, %v", p, err)
		}
		defer socket.Close()
		if _, err := hostnet.Bind(&p); err == nil ||
			!strings.Contains(err.Error(), "it is taken (choose another with -p PORT:5432") {
			t.Errorf("%s again: %v", p, err)
		}
	}
}
