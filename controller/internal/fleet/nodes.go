package fleet

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/nodekvm"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

type size = runnerapi.Size

// weight is what something takes of a node.
type weight struct {
	// reserved is what the scheduler counts, and load what is held against the watermark.
	reserved, load size
}

func (w weight) plus(o weight) weight {
	return weight{w.reserved.Add(o.reserved), w.load.Add(o.load)}
}

func (w weight) less(o weight) weight {
	return weight{w.reserved.Sub(o.reserved), w.load.Sub(o.load)}
}

// node is a node with the weight of every pod on it.
type node struct {
	*corev1.Node
	capacity size
	weight
	// storage is the ephemeral storage that they request.
	storage units.Bytes
}

func sizeOf(r corev1.ResourceList) size {
	return size{CPU: units.MilliCPU(r.Cpu().MilliValue()), Memory: units.Bytes(r.Memory().Value())}
}

// weigh takes a pod whose use is not known to use what it reserves.
func (f *Fleet) weigh(p *corev1.Pod) weight {
	reserved := sizeOf(requests(p))
	if name, runs := p.Labels[runnerpod.RunnerLabel]; runs && f.Basis == Used {
		o := f.Observed(types.NamespacedName{Namespace: p.Namespace, Name: name}, p.UID)
		if u := o.Usage; o.Phase != runnerapi.Sleeping && u != nil && u.Recent != (size{}) {
			return weight{reserved, u.Recent.Add(size{Memory: pod.MemoryOverhead(u.Recent.Memory)})}
		}
	}
	return weight{reserved, reserved}
}

// pods returns the pods that take room on a node. They are the caches' own, and must not be changed.
func (f *Fleet) pods(ctx context.Context, node string) ([]corev1.Pod, error) {
	var runners, others corev1.PodList
	there := client.MatchingFields{byNode: node}
	err := errors.Join(f.Client.List(ctx, &runners, there, client.UnsafeDisableDeepCopy),
		f.Others.List(ctx, &others, there, client.UnsafeDisableDeepCopy))
	return append(slices.DeleteFunc(runners.Items, func(p corev1.Pod) bool {
		return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
	}), others.Items...), err
}

// ending reports whether a pod is deleted, or is about to be as its VM has no more use for it.
func (f *Fleet) ending(ctx context.Context, p *corev1.Pod) bool {
	name, runs := p.Labels[runnerpod.RunnerLabel]
	if deleted := p.DeletionTimestamp != nil; deleted || !runs {
		return deleted
	}
	var vm v1.VirtualMachine
	if f.Client.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: name},
		&vm, client.UnsafeDisableDeepCopy) != nil || !metav1.IsControlledBy(p, &vm) {
		return false
	}
	return p.Name != vm.Status.PodName && (vm.Status.Migration == nil || p.Name != vm.Status.Migration.TargetPodName)
}

// nodes returns all nodes, as they will be once the runners that are ending have ended.
func (f *Fleet) nodes(ctx context.Context) (map[string]*node, error) {
	var list corev1.NodeList
	err := f.Client.List(ctx, &list, client.UnsafeDisableDeepCopy)
	if err != nil {
		return nil, err
	}
	nodes := map[string]*node{}
	for i := range list.Items {
		n := &node{Node: &list.Items[i], capacity: sizeOf(list.Items[i].Status.Allocatable)}
		pods, err := f.pods(ctx, n.Name)
		if err != nil {
			return nil, err
		}
		for i := range pods {
			if !f.ending(ctx, &pods[i]) {
				requested := requests(&pods[i])
				n.weight, n.storage = n.plus(f.weigh(&pods[i])), n.storage+units.Bytes(requested.StorageEphemeral().Value())
			}
		}
		nodes[n.Name] = n
	}
	return nodes, nil
}

// hasStorageFor counts only a request in the VM's podResources. Any other is lowered until it fits.
func (n *node) hasStorageFor(vm *v1.VirtualMachine) bool {
	size, _ := pod.OwnStorage(vm)
	return size == 0 || n.storage+size <= units.Bytes(n.Status.Allocatable.StorageEphemeral().Value())
}

// placeable returns a test of the nodes that a VM could migrate to from that one.
func placeable(vm *v1.VirtualMachine, from *corev1.Node) func(*corev1.Node) bool {
	away := &v1.VirtualMachineMigrationSpec{PreventMigrationToSameHost: new(true)}
	next := pod.New(vm,
		pod.Options{Migration: away, SourceNode: from.Name, SourceVendor: from.Labels[nodekvm.VendorLabel]})
	return func(n *corev1.Node) bool { return pod.Admits(n, next) }
}
