package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/controller/internal/runners"
	"github.com/bellows-vm/bellows/internal/translate"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// newPodName has a 0 where no generated name does. The eviction webhook tells runners by that.
func (p *pass) newPodName() string { return p.vm.Name + "-0" + rand.String(4) }

// vmOfPod undoes newPodName.
func vmOfPod(name string) string { return name[:max(strings.LastIndexByte(name, '-'), 0)] }

// inUse reports whether a pod is the VM's runner, or the target of its migration.
func (p *pass) inUse(o *corev1.Pod) bool {
	if p.vm == nil || !metav1.IsControlledBy(o, p.vm) {
		return false
	}
	return o.Name == p.stored.PodName || p.stored.Migration != nil && o.Name == p.stored.Migration.TargetPodName
}

// findPod returns one of the VM's pods, or nil if the API server too says that there is none.
func (p *pass) findPod(ctx context.Context, name string) (*corev1.Pod, error) {
	if i := slices.IndexFunc(p.pods, func(o corev1.Pod) bool { return o.Name == name && p.inUse(&o) }); i >= 0 {
		return &p.pods[i], nil
	}
	// It is new, or someone has taken its label off. Either way it may hold the VM.
	live := &corev1.Pod{}
	if err := p.Live.Get(ctx, client.ObjectKey{Namespace: p.key.Namespace, Name: name}, live); err != nil ||
		!p.inUse(live) {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

// createPod returns a Problem if the pod is refused.
func (p *pass) createPod(ctx context.Context, o pod.Options) (*runnerapi.Problem, error) {
	if why := cmp.Or(p.claims.Missing(), p.secretUnnamed()); why != nil {
		return why, nil
	}
	if why := p.Forbidden.Check(&p.vm.Spec); why != nil {
		return &runnerapi.Problem{Reason: pod.ReasonRefused, Message: why.Error()}, nil //nolint:nilerr // It is reported.
	}
	if err := p.confirm(ctx); err != nil {
		return nil, err
	}
	o.RunnerImage, o.Reserve, o.Claims = p.RunnerImage, o.Size, p.claims
	if !p.InPlaceResize {
		o.Reserve = translate.Desired(p.vm).Machine.Max
	}
	// Made anew for each pod, which could not start if someone had deleted it.
	err := p.issueCertificate(ctx)
	if err == nil {
		err = p.provideSSHKey(ctx)
	}
	if err == nil {
		err = p.createWithStorage(ctx, o)
	}
	if refused(err) {
		return &runnerapi.Problem{Reason: pod.ReasonRefused, Message: err.Error()}, nil
	}
	return nil, client.IgnoreAlreadyExists(err)
}

// retirePods deletes the VM's pods that are not in use, which also takes them out of its Services.
func (p *pass) retirePods(ctx context.Context) error {
	for i := range p.pods {
		o := &p.pods[i]
		if p.inUse(o) || !metav1.IsControlledBy(o, p.vm) || o.DeletionTimestamp != nil {
			continue
		}
		if err := p.confirm(ctx); err != nil {
			return err
		}
		if err := p.Client.Delete(ctx, o, client.Preconditions{UID: &o.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// stillRunning returns a pod of this name's VMs, past or present, that may hold a guest.
func (p *pass) stillRunning() *corev1.Pod {
	for i := range p.pods {
		if pod.MayRun(&p.pods[i]) {
			return &p.pods[i]
		}
	}
	return nil
}

// syncPod makes two patches, so that a policy that refuses one does not hold the other back.
func (p *pass) syncPod(ctx context.Context, o *corev1.Pod, size runnerapi.Size) error {
	return errors.Join(
		p.patchPod(ctx, o, func(o *corev1.Pod) { pod.SyncMetadata(o, p.vm, size, true) }),
		p.patchPod(ctx, o, func(o *corev1.Pod) { pod.SyncTolerations(o, p.vm) }))
}

// patchPod leaves o as the API server has it, whether or not the edit is accepted.
func (p *pass) patchPod(ctx context.Context, o *corev1.Pod, edit func(*corev1.Pod)) error {
	edited := o.DeepCopy()
	edit(edited)
	if equality.Semantic.DeepEqual(edited.ObjectMeta, o.ObjectMeta) &&
		equality.Semantic.DeepEqual(edited.Spec.Tolerations, o.Spec.Tolerations) {
		return nil
	}
	err := p.Client.Patch(ctx, edited, client.MergeFrom(o))
	switch {
	case err == nil:
		*o = *edited
		p.written.note(p.key, o)
	case refused(err):
		// A label that a policy forbids is no reason to neglect the VM.
		p.emit(p.vm, event{corev1.EventTypeWarning, "MetadataRefused", err.Error()})
		return nil
	}
	return client.IgnoreNotFound(err)
}

// runner is a pod, which may be nil, and what is known of the runner in it.
type runner struct {
	pod *corev1.Pod
	runners.State
	link *runners.Runner
}

// observe starts to follow the runner of a pod that was made, if it has not yet.
func (p *pass) observe(name string, o *corev1.Pod) runner {
	if o == nil {
		return runner{State: runners.State{Observed: pod.Gone(name)}}
	}
	r := runner{pod: o, link: p.Runners.Find(p.key, o.UID)}
	if address, started := pod.ControlAddress(o); started {
		r.link = p.Runners.Connect(p.key, p.vm.UID, o.UID, address)
	}
	if r.link != nil {
		r.State = r.link.State()
	}
	if final, ended := pod.Final(o); ended {
		p.Runners.Retain(p.key, func(uid types.UID) bool { return uid != o.UID })
		r.link = nil
		if r.Observed.Phase != runnerapi.Moved && r.Observed.Phase != runnerapi.Ended {
			r.Observed = final
		}
	}
	return r
}

// tell passes a desired state on, once the runner has said what its state is.
func (r runner) tell(d runnerapi.Desired) {
	if r.link != nil && r.Observed.Phase != "" {
		r.link.Desire(d)
	}
}
