package fleet

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/controller/internal/migration"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/nodekvm"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestAPodThatItsVMHasLeftCountsAsFree(t *testing.T) {
	for name, c := range map[string]struct {
		status         v1.VirtualMachineStatus
		orphan, counts bool
	}{
		"its pod": {status: v1.VirtualMachineStatus{PodName: "a-pod"}, counts: true},
		"its target": {
			status: v1.VirtualMachineStatus{
				PodName: "other", Migration: &v1.ActiveMigration{TargetPodName: "a-pod"},
			}, counts: true,
		},
		"its source":                            {status: v1.VirtualMachineStatus{PodName: "other"}},
		"the pod of an earlier VM of that name": {orphan: true, counts: true},
	} {
		g := running("a", 20, v1.BestEffort)
		g.Status = c.status
		if c.orphan {
			g.pod.OwnerReferences = nil
		}
		w := newWorld(t, g)
		lacking, err := reclaimer{w.Fleet}.lacking(t.Context(), "hot", nil)
		w.must(err)
		if (lacking != size{}) != c.counts {
			t.Errorf("with %s on the node, that lacks %+v", name, lacking)
		}
		nodes, err := w.nodes(t.Context())
		w.must(err)
		if (nodes["hot"].reserved.Memory > gib(85).Memory) != c.counts {
			t.Errorf("with %s on the node, that has reserved %+v", name, nodes["hot"].reserved)
		}
	}
}

func TestAMigratedVMIsSubtractedFromItsOldNodeOnce(t *testing.T) {
	g := running("a", 20, v1.BestEffort)
	target, m := g.pod.DeepCopy(), migration.New(g.VirtualMachine, "away", v1.CauseRebalance)
	target.Name, target.Spec.NodeName = "target", "cool"
	g.Status.PodName, g.Status.Node = "target", "cool"
	m.Status.SourceNode, m.Status.TargetNode, m.Status.TargetPodName = "hot", "cool", "target"
	w := newWorld(t, g)
	w.must(w.Client.Create(t.Context(), target))
	w.must(w.Client.Create(t.Context(), m))
	nodes, err := w.nodes(t.Context())
	w.must(err)
	w.must((&rebalancer{Fleet: w.Fleet}).assumeMigrations(t.Context(), nodes))
	if hot, cool := nodes["hot"].reserved.Memory, nodes["cool"].reserved.Memory; hot != gib(85).Memory ||
		cool != w.weigh(target).reserved.Memory {
		t.Errorf("the old node has reserved %s, and the new %s", hot, cool)
	}
}

func TestNodesAreJudgedByTheCPUThatTheVMHasOrWouldGet(t *testing.T) {
	g, hot, cool := running("a", 1, v1.Standard), nodeWith("hot", 0), nodeWith("cool", 0)
	nodes := map[string]*node{"hot": hot, "cool": cool}
	if !placeable(g.VirtualMachine, hot.Node)(cool.Node) {
		t.Error("an emulated VM cannot move to a node with no KVM")
	}
	if fitsElsewhere(g, gib(2), nodes, pod.Acceleration{}) ||
		!fitsElsewhere(g, gib(2), nodes, pod.Acceleration{AllowEmulation: true}) {
		t.Error("a restart on a node with no KVM does not follow allowEmulation")
	}
	g.Status.Machine.Accelerator = "kvm"
	hot.Labels[nodekvm.VendorLabel], cool.Labels[nodekvm.Label] = "AuthenticAMD", nodekvm.True
	for vendor, want := range map[string]bool{"AuthenticAMD": true, "GenuineIntel": false} {
		cool.Labels[nodekvm.VendorLabel] = vendor
		if placeable(g.VirtualMachine, hot.Node)(cool.Node) != want {
			t.Errorf("a node from %s is judged wrongly", vendor)
		}
	}
}

func TestANodeMustFitTheStorageInPodResources(t *testing.T) {
	g, hot, cool := running("a", 1, v1.Standard), nodeWith("hot", 0), nodeWith("cool", 0)
	nodes := map[string]*node{"hot": hot, "cool": cool}
	g.Spec.PodResources.Requests = corev1.ResourceList{corev1.ResourceEphemeralStorage: resource.MustParse("10Gi")}
	cool.Status.Allocatable[corev1.ResourceEphemeralStorage] = resource.MustParse("20Gi")
	for taken, want := range map[units.Bytes]bool{10 * units.GiB: true, 11 * units.GiB: false} {
		cool.storage = taken
		if fitsElsewhere(g, gib(2), nodes, pod.Acceleration{AllowEmulation: true}) != want ||
			(leastLoaded(g, hot, nodes, nil, 0.9) != nil) != want {
			t.Errorf("a node with %s taken is judged wrongly", taken)
		}
	}
}
