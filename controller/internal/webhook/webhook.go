package webhook

import (
	"context"
	"net/http"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/bellows-vm/bellows/controller/internal/migration"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Eviction answers evictions. Client reads from the cache, and Live from the API server.
type Eviction struct {
	Client client.Client
	Live   client.Reader
}

// Handle refuses with status 429, which has a drain try again. So does any failure, since
// consent would end a VM.
func (w Eviction) Handle(ctx context.Context, r admission.Request) admission.Response {
	refusal, err := w.answer(ctx, r)
	if err != nil {
		refusal = "cannot see to the VM in this pod, if it has one: " + err.Error()
	} else if refusal == "" {
		return admission.Allowed("")
	}
	return admission.Response{AdmissionResponse: admissionv1.AdmissionResponse{
		Result: &metav1.Status{
			Code: http.StatusTooManyRequests, Reason: metav1.StatusReasonTooManyRequests, Message: refusal,
		},
	}}
}

func (w Eviction) answer(ctx context.Context, r admission.Request) (refusal string, err error) {
	pod, vm := &corev1.Pod{}, &v1.VirtualMachine{}
	if err := w.Live.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: r.Name}, pod); err != nil {
		return "", client.IgnoreNotFound(err)
	}
	owner := metav1.GetControllerOf(pod)
	if owner == nil || owner.APIVersion != v1.GroupVersion.String() || pod.DeletionTimestamp != nil {
		return "", nil
	}
	if err := w.Live.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: owner.Name}, vm); err != nil ||
		vm.UID != owner.UID {
		return "", client.IgnoreNotFound(err)
	}
	var node corev1.Node
	err = w.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node)
	if client.IgnoreNotFound(err) != nil || nodeLost(&node, time.Now()) {
		return "", err
	}
	history, err := migration.HistoryOf(ctx, w.Client, vm)
	if err != nil {
		return "", err
	}
	switch v := decideEviction(vm, pod.Name, history, time.Now()); {
	case v.create == nil:
		return v.refusal, nil
	case dryRun(r):
		// The pod would go in the end, and a drain that only pretends would wait for that for ever.
		return "", nil
	default:
		return v.refusal, client.IgnoreAlreadyExists(w.Client.Create(ctx, v.create))
	}
}

// dryRun looks in the Eviction too, which is where kubectl drain says so.
func dryRun(r admission.Request) bool {
	var e policyv1.Eviction
	_ = json.Unmarshal(r.Object.Raw, &e) // The API server has read it.
	return r.DryRun != nil && *r.DryRun || e.DeleteOptions != nil &&
		slices.Contains(e.DeleteOptions.DryRun, metav1.DryRunAll)
}
