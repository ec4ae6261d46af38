package fleet

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// clients is how many requests the fleet's users have open at once.
const clients = 4

// vmCounts counts the VMs in some states.
type vmCounts struct{ running, unreachable int }

func (c *vmCounts) add(o any, n int) {
	if missed, ok := o.(toolscache.DeletedFinalStateUnknown); ok {
		o = missed.Obj
	}
	s := &o.(*v1.VirtualMachine).Status
	if s.Phase == v1.Running {
		c.running += n
	}
	if s.Reason() == v1.ReasonRunnerUnreachable {
		c.unreachable += n
	}
}

func (r *harness) countVMs(ctx context.Context) error {
	vms, err := r.cache.GetInformer(ctx, &v1.VirtualMachine{})
	if err != nil {
		return err
	}
	_, err = vms.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(o any) { r.vmCounts.Update(func(c *vmCounts) { c.add(o, 1) }) },
		UpdateFunc: func(old, o any) { r.vmCounts.Update(func(c *vmCounts) { c.add(old, -1); c.add(o, 1) }) },
		DeleteFunc: func(o any) { r.vmCounts.Update(func(c *vmCounts) { c.add(o, -1) }) },
	})
	return err
}

func autoscaled(at vmIndex) bool { return at%2 == 0 }

func newVM(at vmIndex) *v1.VirtualMachine {
	vm := &v1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: at.VMName(), Labels: map[string]string{"app": "postgres", "tenant": at.VMName()},
		},
		Spec: v1.VirtualMachineSpec{Guest: v1.Guest{
			MemorySlots: v1.MemorySlots{Min: 1, Use: 1, Max: 4}, RootDisk: v1.RootDisk{Image: "registry.invalid/postgres-vm:17"},
			Ports: []v1.Port{{Name: "postgres", Port: 5432}},
		}},
	}
	if autoscaled(at) {
		vm.Spec.Autoscaling = &v1.Autoscaling{}
	}
	return vm
}

func newPolicy() *v1.ScalingPolicy {
	return &v1.ScalingPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "all"},
		Spec:       v1.ScalingPolicySpec{Selector: &metav1.LabelSelector{}, Mode: v1.ModeRecommend},
	}
}

// populate returns once that many VMs run, under a policy.
func (r *harness) populate(ctx context.Context, vms int) error {
	err := errors.Join(
		r.client.Create(ctx, newPolicy()),
		each(ctx, nodesFor(vms), r.world.AddNode),
		each(ctx, vms, func(ctx context.Context, n int) error { return r.client.Create(ctx, newVM(vmIndex(n))) }))
	if err != nil {
		return err
	}
	if c, err := r.vmCounts.WaitFor(ctx, func(c vmCounts) bool { return c.running == vms }); err != nil {
		return fmt.Errorf("%d of %d VMs run: %w", c.running, vms, err)
	}
	return nil
}

// awaitRecommendations waits for the policy, which reaches each VM some time after it runs.
func (r *harness) awaitRecommendations(ctx context.Context, vms int) error {
	var all v1.ScalingRecommendationList
	err := poll(ctx, func(ctx context.Context) (bool, error) {
		err := r.cache.List(ctx, &all, client.UnsafeDisableDeepCopy)
		return len(all.Items) == vms, err
	})
	if err != nil {
		return fmt.Errorf("%d of %d VMs have a ScalingRecommendation: %w", len(all.Items), vms, err)
	}
	return nil
}

// depopulate returns once all that populate led to is gone, and the controller has dealt with that.
func (r *harness) depopulate(ctx context.Context, vms int) error {
	err := each(ctx, vms, func(ctx context.Context, n int) error { return r.client.Delete(ctx, newVM(vmIndex(n))) })
	if err != nil {
		return err
	}
	err = poll(ctx, func(ctx context.Context) (bool, error) {
		var pods corev1.PodList
		err := r.cache.List(ctx, &pods, client.Limit(1))
		return len(pods.Items) == 0, err
	})
	if err != nil {
		return fmt.Errorf("wait for the pods to go: %w", err)
	}
	// Recommendations would otherwise outlast their VMs by a grace period.
	err = errors.Join(r.client.Delete(ctx, newPolicy()), r.client.DeleteAllOf(ctx, &corev1.Node{}),
		r.client.DeleteAllOf(ctx, &v1.ScalingRecommendation{}, client.InNamespace(namespace)))
	if err != nil {
		return err
	}
	return r.awaitIdle(ctx)
}

func each(ctx context.Context, n int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(clients)
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}
