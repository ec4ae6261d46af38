package system

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

func TestNewIdentityKeepsTheWorkloadsEditsInEtc(t *testing.T) {
	at := func(name, address, resolvConf string) guestapi.Identity {
		return guestapi.Identity{
			Hostname: name, ResolvConf: resolvConf, Interfaces: []guestapi.Interface{{Address: netip.MustParsePrefix(address)}},
		}
	}
	from := at("db", "10.0.0.2/24", "a")
	for name, c := range map[string]struct {
		to    guestapi.Identity
		hosts string
		want  map[string]string
	}{
		"the same VM": {from, "edited", map[string]string{}},
		"added lines": {at("dev", "10.0.0.3/24", "b"), "110.0.0.2\tdb\n10.0.0.2\tdb\n10.0.0.9 x", map[string]string{
			"hostname": "dev\n", "resolv.conf": "b", "hosts": "110.0.0.2\tdb\n10.0.0.3\tdev\n10.0.0.9 x",
		}},
		"an edited line": {
			at("db", "10.0.0.3/24", "a"), "10.0.0.2 db x", map[string]string{"hosts": "10.0.0.3\tdb\n10.0.0.2 db x"},
		},
	} {
		if diff := cmp.Diff(c.want, changedEtcFiles(from, c.to, c.hosts)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
