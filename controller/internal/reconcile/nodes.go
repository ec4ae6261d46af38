package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/nodekvm"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// loadNodes reads them only for a pass that has a use for their labels.
func (p *pass) loadNodes(ctx context.Context) error {
	unscheduled := slices.ContainsFunc(p.pods, func(o corev1.Pod) bool {
		return o.Spec.NodeName == "" && pod.Obstacle(&o) != nil
	})
	if p.vm == nil || !unscheduled && (p.stored.Migration == nil || !pod.NeedsSourceVendor(p.vm)) {
		return nil
	}
	var nodes corev1.NodeList
	err := p.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy)
	p.nodes = nodes.Items
	return err
}

// placement returns the options that decide which nodes can run the CPU of the VM's next pod, or of
// that migration's target.
func (p *pass) placement(migration *v1.VirtualMachineMigrationSpec) pod.Options {
	o := pod.Options{Acceleration: p.Acceleration}
	if migration == nil {
		return o
	}
	o.Migration, o.SourceNode = migration, p.stored.Node
	var labelled string
	if i := slices.IndexFunc(p.nodes, func(n corev1.Node) bool { return n.Name == p.stored.Node }); i >= 0 {
		labelled = p.nodes[i].Labels[nodekvm.VendorLabel]
	}
	o.SourceVendor = cmp.Or(labelled, migration.NodeSelector[nodekvm.VendorLabel])
	return o
}

// vendorUnknown returns why a target cannot be chosen, if it cannot.
func vendorUnknown(vm *v1.VirtualMachine, o pod.Options) *runnerapi.Problem {
	if !pod.NeedsSourceVendor(vm) || o.SourceVendor != "" {
		return nil
	}
	return &runnerapi.Problem{Reason: "CPUVendorUnknown", Message: fmt.Sprintf(
		"the VM must stay with the CPU vendor of node %s, which has no label %s: see kubectl bellows doctor, "+
			"or name the vendor by that label in the migration's nodeSelector",
		o.SourceNode, nodekvm.VendorLabel)}
}

// explainUnscheduled puts plain words before the scheduler's, if no node can run the VM's CPU.
func (p *pass) explainUnscheduled(o *corev1.Pod, why *runnerapi.Problem) *runnerapi.Problem {
	if why == nil || why.Reason != v1.ReasonUnschedulable {
		return why
	}
	var migration *v1.VirtualMachineMigrationSpec
	if active := p.stored.Migration; active != nil && o.Name == active.TargetPodName {
		i := slices.IndexFunc(p.migrations, func(m v1.VirtualMachineMigration) bool { return m.UID == active.UID })
		if i < 0 {
			return why
		}
		migration = &p.migrations[i].Spec
	}
	unmet := pod.NoNodeForCPU(p.vm, p.placement(migration), p.nodes)
	if unmet == "" {
		return why
	}
	return &runnerapi.Problem{Reason: why.Reason, Message: unmet + " (" + why.Message + ")"}
}
