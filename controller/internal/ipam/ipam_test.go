package ipam

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

func newPool(cidr string, faults interceptor.Funcs) Pool {
	c := fake.NewClientBuilder().WithInterceptorFuncs(faults).Build()
	return Pool{Client: c, Reader: c, Namespace: "bellows", CIDR: netip.MustParsePrefix(cidr)}
}

func vm(name string) Holder {
	return Holder{Kind: KindVirtualMachine, Namespace: "default", Name: name, UID: types.UID("uid-" + name)}
}

func acquire(t *testing.T, p Pool, h Holder) netip.Prefix {
	t.Helper()
	address, err := p.Acquire(t.Context(), h)
	if err != nil {
		t.Fatal(err)
	}
	return address
}

func leases(t *testing.T, p Pool) []coordinationv1.Lease {
	t.Helper()
	var list coordinationv1.LeaseList
	if err := p.Reader.List(t.Context(), &list, client.HasLabels{Label}); err != nil {
		t.Fatal(err)
	}
	return list.Items
}

func TestFillReleaseAndReuse(t *testing.T) {
	p := newPool("10.100.0.0/29", interceptor.Funcs{})
	holders := map[string]Holder{}
	for _, name := range strings.Fields("a b c d e f") {
		holders[acquire(t, p, vm(name)).String()] = vm(name)
	}
	for _, host := range strings.Fields("1 2 3 4 5 6") {
		if _, ok := holders["10.100.0."+host+"/29"]; !ok {
			t.Fatalf("nobody got host %s: %v", host, holders)
		}
	}
	if _, err := p.Acquire(t.Context(), vm("g")); !errors.Is(err, ErrFull) {
		t.Fatalf("a seventh holder got %v, want ErrFull", err)
	}

	if err := p.Client.Delete(t.Context(), &leases(t, p)[0]); err != nil {
		t.Fatal(err)
	}
	delete(holders, "10.100.0.1/29")
	for want, h := range holders {
		if got := acquire(t, p, h); got.String() != want {
			t.Errorf("%s moved from %s to %s", h, want, got)
		}
	}
	if got := acquire(t, p, vm("g")); got.String() != "10.100.0.1/29" {
		t.Errorf("got %s, want the released address", got)
	}
}

func TestLostReplyLeaksNoAddress(t *testing.T) {
	for name, landsLate := range map[string]bool{"lands at once": false, "lands after the retry's list": true} {
		t.Run(name, func(t *testing.T) {
			var pending client.Object
			lost := false
			p := newPool("10.100.0.0/16", interceptor.Funcs{
				Create: func(ctx context.Context, c client.WithWatch, l client.Object, _ ...client.CreateOption) error {
					switch {
					case !lost && landsLate:
						lost, pending = true, l
						return context.DeadlineExceeded
					case !lost:
						lost = true
						return errors.Join(c.Create(ctx, l), context.DeadlineExceeded)
					case pending != nil:
						if err := c.Create(ctx, pending); err != nil {
							t.Error(err)
						}
						pending = nil
					}
					return c.Create(ctx, l)
				},
			})
			if _, err := p.Acquire(t.Context(), vm("a")); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("got %v, want the lost reply's error", err)
			}
			address := acquire(t, p, vm("a"))
			if all := leases(t, p); len(all) != 1 || all[0].Name != "overlay-"+address.Addr().String() {
				t.Errorf("got %s, with the leases %v", address, all)
			}
		})
	}
}

func TestLeaseNamesItsHolder(t *testing.T) {
	for h, owners := range map[Holder]int{vm("a"): 0, {Kind: KindNode, Name: "n1", UID: "uid-n1"}: 1} {
		p := newPool("10.100.0.0/16", interceptor.Funcs{})
		acquire(t, p, h)
		l := leases(t, p)[0]
		if got, ok := HolderOf(&l); !ok || got != h {
			t.Errorf("HolderOf = %v, %t, want %v", got, ok, h)
		}
		if len(l.OwnerReferences) != owners {
			t.Errorf("the lease of %s has the owners %v, want %d", h, l.OwnerReferences, owners)
		}
	}
	if h, ok := HolderOf(&coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: new("leader")}}); ok {
		t.Errorf("a leader's lease is taken for an address of %v", h)
	}
}

func TestBadInput(t *testing.T) {
	for _, cidr := range []string{"10.100.0.0/31", "fd00::/16"} {
		if _, err := newPool(cidr, interceptor.Funcs{}).Acquire(t.Context(), vm("a")); err == nil {
			t.Errorf("%s was accepted", cidr)
		}
	}
	if _, err := newPool("10.100.0.0/16", interceptor.Funcs{}).
		Acquire(t.Context(), Holder{Kind: KindNode, Name: "n1"}); err == nil {
		t.Error("a holder with no UID was accepted")
	}
}
