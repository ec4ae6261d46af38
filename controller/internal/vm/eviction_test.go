package vm

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func tolerated(p *corev1.Pod) string {
	var all []string
	for _, t := range p.Spec.Tolerations {
		limit := "always"
		if t.TolerationSeconds != nil {
			limit = fmt.Sprint(*t.TolerationSeconds)
		}
		all = append(all, strings.TrimPrefix(t.Key, "node.kubernetes.io/")+":"+limit)
	}
	return strings.Join(all, " ")
}

func forSeconds(taint string, seconds int64) corev1.Toleration {
	return corev1.Toleration{
		Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: &seconds,
	}
}

func TestAPodOutlastsASilentKubelet(t *testing.T) {
	w := newWorld(t)
	w.scheduled(v1.VirtualMachineSpec{})
	p := w.onlyPod()
	w.equal(tolerated(p), "not-ready:always unreachable:always")

	// These are what Kubernetes gives a pod that has none.
	p.Spec.Tolerations = []corev1.Toleration{forSeconds(corev1.TaintNodeNotReady, 300),
		forSeconds(corev1.TaintNodeUnreachable, 300)}
	w.must(w.api.Update(t.Context(), p))
	w.settle()
	w.equal(tolerated(w.onlyPod()), "not-ready:always unreachable:always")
}

func TestARefusedLabelDoesNotHoldTolerationsBack(t *testing.T) {
	w := newWorld(t)
	w.scheduled(v1.VirtualMachineSpec{})
	vm := w.vm()
	vm.Labels, vm.Spec.Tolerations, w.forbiddenLabel = map[string]string{"app": "db"},
		[]corev1.Toleration{forSeconds("", 90)}, "app"
	w.must(w.api.Update(t.Context(), vm))
	w.step()
	w.equal(tolerated(w.onlyPod()), "not-ready:90 unreachable:90")
}

func TestAVMsOwnTolerationWins(t *testing.T) {
	w := newWorld(t)
	w.scheduled(v1.VirtualMachineSpec{Tolerations: []corev1.Toleration{forSeconds(corev1.TaintNodeUnreachable, 60)}})
	w.equal(tolerated(w.onlyPod()), "unreachable:60 not-ready:always")

	vm := w.vm()
	vm.Spec.Tolerations = []corev1.Toleration{forSeconds("", 90)}
	w.must(w.api.Update(t.Context(), vm))
	w.settle()
	w.equal(tolerated(w.onlyPod()), "unreachable:90 not-ready:90")
}

func TestAPodRequestsItsLocalDisks(t *testing.T) {
	storage := func(amount string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceEphemeralStorage: resource.MustParse(amount)}
	}
	scratch := func(size string) []v1.Disk {
		return []v1.Disk{{Name: "scratch", EmptyDisk: &v1.EmptyDisk{Size: resource.MustParse(size)}},
			{Name: "tmp", Tmpfs: &v1.Tmpfs{Size: resource.MustParse(size)}}}
	}
	swapping := v1.Guest{
		RootDisk: v1.RootDisk{Size: resource.MustParse("4Gi")},
		Settings: &v1.GuestSettings{Swap: new(resource.MustParse("1Gi"))},
	}
	for name, c := range map[string]struct {
		spec       v1.VirtualMachineSpec
		node, want string
		percent    uint
	}{
		"the root disk":    {v1.VirtualMachineSpec{}, "100Gi", "1152Mi", 100},
		"every local disk": {v1.VirtualMachineSpec{Guest: swapping, Disks: scratch("2Gi")}, "100Gi", "7296Mi", 100},
		"saved memory": {v1.VirtualMachineSpec{
			Sleep: &v1.Sleep{}, Guest: v1.Guest{MemorySlots: v1.MemorySlots{Min: 1, Use: 1, Max: 4}},
		}, "100Gi", "5248Mi", 100},
		"a small node":         {v1.VirtualMachineSpec{Disks: scratch("1Ti")}, "20Gi", "10Gi", 100},
		"a node that has none": {v1.VirtualMachineSpec{}, "0", "0", 100},
		"a part":               {v1.VirtualMachineSpec{}, "100Gi", "288Mi", 25},
		"its own request": {v1.VirtualMachineSpec{
			PodResources: corev1.ResourceRequirements{Requests: storage("100Mi")},
		}, "100Gi", "100Mi", 100},
		"its own limit": {v1.VirtualMachineSpec{PodResources: corev1.ResourceRequirements{Limits: storage("200Mi")}},
			"100Gi", "0", 100},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.reconciler.Settings.LocalStoragePercent = c.percent
			w.addNode("n1", c.node, func(*corev1.Node) {})
			w.addNode("control", "1Gi", func(n *corev1.Node) { delete(n.Status.Allocatable, runnerpod.DevicesResource) })
			w.addNode("cordoned", "1Gi", func(n *corev1.Node) { n.Spec.Unschedulable = true })
			w.addNode("tainted", "1Gi", func(n *corev1.Node) {
				n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
			})
			w.addNode("other", "1Gi", func(n *corev1.Node) { n.Labels[corev1.LabelArchStable] = "s390x" })
			w.scheduled(c.spec)
			w.equal(pod.Runner(w.onlyPod()).Resources.Requests.StorageEphemeral().String(), c.want)
		})
	}
}
