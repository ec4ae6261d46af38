package node

import (
	"errors"
	"net/netip"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/bellows-vm/bellows/controller/internal/ipam"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestAVMWhoseLeaseHasNoProfileIsOnTheOverlayWheneverItWasMade(t *testing.T) {
	scheme, err := newScheme()
	if err != nil {
		t.Fatal(err)
	}
	cluster := fake.NewClientBuilder().WithScheme(scheme).Build()
	pool := ipam.Pool{
		Client: cluster, Reader: cluster, Namespace: "bellows", CIDR: netip.MustParsePrefix("10.100.0.0/16"),
	}
	g := &guard{cache: cluster, live: cluster, node: "n1"}
	for i, name := range []string{"before", "after"} {
		vm := &v1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name, UID: types.UID(name)}}
		vm.Default()
		var leases coordinationv1.LeaseList
		_, err := pool.Acquire(t.Context(),
			ipam.Holder{Kind: ipam.KindVirtualMachine, Namespace: "a", Name: name, UID: vm.UID})
		err = errors.Join(err, cluster.Create(t.Context(), vm), cluster.List(t.Context(), &leases))
		if err != nil {
			t.Fatal(err)
		}
		v, err := g.readView(t.Context(), nil, leases.Items)
		if err != nil || len(v.guests) != i+1 {
			t.Fatalf("the VM made %s the daemon started is left out: %v", name, err)
		}
	}
}
