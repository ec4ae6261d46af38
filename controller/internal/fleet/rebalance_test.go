package fleet

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func byName(nodes ...*node) map[string]*node {
	named := map[string]*node{}
	for _, n := range nodes {
		named[n.Name] = n
	}
	return named
}

func TestWhatAHotNodeSheds(t *testing.T) {
	standard := func(slots ...int32) (guests []guest) {
		for _, n := range slots {
			guests = append(guests, running(fmt.Sprint("vm", n), n, v1.Standard))
		}
		return guests
	}
	cordoned, tainted, choosy := nodeWith("cordoned", 0), nodeWith("tainted", 0), running("choosy", 5, v1.Standard)
	cordoned.Spec.Unschedulable, tainted.Spec.Taints = true,
		[]corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
	choosy.Spec.NodeSelector = map[string]string{"disk": "ssd"}
	for name, c := range map[string]struct {
		taken  float64
		guests []guest
		others []*node
		want   string
	}{
		"the smallest that is enough":     {93, standard(1, 4, 16), []*node{nodeWith("a", 0)}, "vm4>a"},
		"a few, if they are less to copy": {95, standard(2, 3, 16), []*node{nodeWith("a", 0)}, "vm3>a vm2>a"},
		"one, if that is less to copy":    {95, standard(3, 4, 5), []*node{nodeWith("a", 0)}, "vm5>a"},
		"best-effort first": {93, append(standard(4), running("big", 16, v1.BestEffort)),
			[]*node{nodeWith("a", 0)}, "big>a"},
		"guaranteed last": {93, append(standard(16), running("small", 4, v1.Guaranteed)),
			[]*node{nodeWith("a", 0)}, "vm16>a"},
		"to the coolest node":              {93, standard(4), []*node{nodeWith("a", 50), nodeWith("b", 20)}, "vm4>b"},
		"not to one that it would warm up": {93, standard(4), []*node{nodeWith("a", 82)}, ""},
		"counting what it has just sent": {97, standard(3, 4),
			[]*node{nodeWith("a", 80), nodeWith("b", 81)}, "vm4>a vm3>b"},
		"nothing, if that would not do":      {99, standard(1, 2), []*node{nodeWith("a", 0)}, ""},
		"nothing at the watermark":           {90, standard(4), []*node{nodeWith("a", 0)}, ""},
		"not to a node that takes no VM":     {93, standard(4), []*node{cordoned, tainted}, ""},
		"not a VM that has nowhere to go to": {93, append(standard(8), choosy), []*node{nodeWith("a", 0)}, "vm8>a"},
	} {
		hot := nodeWith("hot", c.taken)
		var got []string
		for _, d := range planRebalance(hot, c.guests, byName(append(c.others, hot)...), 0.9) {
			got = append(got, d.Name+">"+d.to)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestSheddingCoolsTheNodeHeatsNoOtherAndWastesNoMove(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hot := nodeWith("hot", rapid.Float64Range(91, 100).Draw(t, "hot"))
		nodes := byName(hot, nodeWith("a", rapid.Float64Range(50, 89).Draw(t, "a")),
			nodeWith("b", rapid.Float64Range(50, 89).Draw(t, "b")))
		var guests []guest
		for i, slots := range rapid.SliceOfN(rapid.Int32Range(1, 10), 1, 8).Draw(t, "sizes") {
			guests = append(guests, running(fmt.Sprint("vm", i), slots,
				rapid.SampledFrom([]v1.ServiceClass{v1.BestEffort, v1.Standard}).Draw(t, "class")))
		}
		plan := planRebalance(hot, guests, nodes, 0.9)
		for _, n := range nodes {
			if len(plan) > 0 && n.excess(0.9) != (size{}) {
				t.Fatalf("node %s is hot afterwards", n.Name)
			}
		}
		if slices.ContainsFunc(plan, func(d placement) bool { return hot.fullness(d.weight) < 0.899 }) {
			t.Fatal("a VM could have stayed")
		}
	})
}
