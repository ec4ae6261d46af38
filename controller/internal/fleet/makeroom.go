package fleet

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/bellows-vm/bellows/controller/internal/kube"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// squeezeHold is how long a squeeze lasts at least, so that a VM that grows in steps need not
// win the same room again.
const squeezeHold = time.Minute

// roomMaker has the best-effort VMs on a node give way to the others. Its key is the node's name.
type roomMaker struct{ *Fleet }

func (r roomMaker) register(m ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(m).Named("make-room").
		Watches(&v1.VirtualMachine{}, handler.EnqueueRequestsFromMapFunc(
			func(_ context.Context, o client.Object) []ctrl.Request {
				if vm := o.(*v1.VirtualMachine); needsRoom(vm) || vm.Status.Squeeze != nil {
					return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: vm.Status.Node}}}
				}
				return nil
			})).Complete(r)
}

// needsRoom reports whether a VM waits for room that best-effort VMs must give it.
func needsRoom(vm *v1.VirtualMachine) bool {
	c := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionResizePending)
	return c != nil && c.Reason == corev1.PodReasonDeferred && vm.Spec.ServiceClass != v1.BestEffort
}

func yields(vm *v1.VirtualMachine) bool {
	return vm.Spec.ServiceClass == v1.BestEffort && vm.Status.Phase.Live() && !vm.Status.Asleep()
}

// CanMakeRoom reports whether other VMs on its node would give way to a VM.
func (f *Fleet) CanMakeRoom(ctx context.Context, vm *v1.VirtualMachine) (bool, error) {
	if !needsRoom(vm) {
		return false, nil
	}
	others, err := f.guests(ctx, vm.Status.Node, yields)
	return len(others) > 0, err
}

func (r roomMaker) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	guests, err := r.guests(ctx, request.Name, func(vm *v1.VirtualMachine) bool {
		return needsRoom(vm) || yields(vm) || vm.Status.Squeeze != nil
	})
	if err != nil {
		return ctrl.Result{}, err
	}
	var needy []guest
	var yielders []yielder
	for _, g := range guests {
		if needsRoom(g.VirtualMachine) {
			needy = append(needy, g)
		} else if y := (yielder{guest: g}); yields(g.VirtualMachine) {
			if u := r.Observed(client.ObjectKeyFromObject(g), g.pod.UID).Usage; u != nil {
				y.uses = u.Recent.Memory
			}
			yielders = append(yielders, y)
		}
	}
	now, result := time.Now(), ctrl.Result{}
	for _, g := range guests {
		switch s := g.Status.Squeeze; {
		case s == nil:
		case g.Squeezed() == nil || len(needy) == 0 && now.Sub(s.Time.Time) >= squeezeHold:
			err = errors.Join(err,
				kube.IgnoreRace(r.editStatus(ctx, g.VirtualMachine, func(s *v1.VirtualMachineStatus) { s.Squeeze = nil })))
		default:
			result.RequeueAfter = shrinkPatience
		}
	}
	if len(needy) > 0 && len(yielders) > 0 {
		result.RequeueAfter, err = shrinkPatience, errors.Join(err, r.makeRoom(ctx, request.Name, needy, yielders, now))
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return result, nil
}

func (r roomMaker) makeRoom(ctx context.Context, name string, needy []guest, yielders []yielder, now time.Time) error {
	lacking, err := r.lacking(ctx, name, needy)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	c, whose := giveWay(lacking, yielders, now), client.ObjectKeyFromObject(slices.MaxFunc(needy, importance)).String()
	for vm, to := range c.squeeze {
		squeeze := &v1.Squeeze{Size: translate.APISize(to), Node: name, For: whose, Time: metav1.NewTime(now)}
		failure := r.editStatus(ctx, vm, func(s *v1.VirtualMachineStatus) { s.Squeeze = squeeze })
		err = errors.Join(err, kube.IgnoreRace(failure))
		if failure == nil {
			r.Events.Eventf(vm, nil, corev1.EventTypeNormal, "Squeezed", "Squeezed",
				"held to CPU %s and memory %s, as VM %s needs the room", to.CPU, to.Memory, whose)
		}
	}
	for _, g := range c.move {
		_, m := g.history.Attempts(g.VirtualMachine, v1.CauseMakeRoom)
		err = errors.Join(err, r.move(ctx, g.VirtualMachine, m, "VM "+whose+" needs the room"))
	}
	return err
}

// lacking returns how far what the kubelet has given, and what the needy ask of it, exceed the node.
func (r roomMaker) lacking(ctx context.Context, name string, needy []guest) (total size, err error) {
	n := &corev1.Node{}
	err = r.Client.Get(ctx, client.ObjectKey{Name: name}, n)
	if err != nil {
		return size{}, err
	}
	pods, err := r.pods(ctx, name)
	for i := range pods {
		p := &pods[i]
		_, runs := p.Labels[runnerpod.RunnerLabel]
		switch {
		case r.ending(ctx, p):
		case runs && !slices.ContainsFunc(needy, func(g guest) bool { return g.pod.UID == p.UID }):
			total = total.Add(given(p))
		default:
			total = total.Add(sizeOf(requests(p)))
		}
	}
	return total.Sub(sizeOf(n.Status.Allocatable)), err
}

// given returns what the kubelet counts for a runner's pod. The scheduler counts a size that has been
// given back for a moment longer, and going by that would free the same room twice.
func given(p *corev1.Pod) size {
	asked := sizeOf(resourcehelper.PodRequests(p, resourcehelper.PodResourcesOptions{}))
	return asked.Sub(sizeOf(pod.Runner(p).Resources.Requests)).Add(sizeOf(pod.Allocated(p)))
}
