package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Gate keeps a VM from being a way to run programs in a pod for someone who may not create one.
type Gate struct {
	Client    client.Writer
	Forbidden pod.Forbidden
}

// checkPrograms looks only at what a request sets or changes, so that anyone may still resize the VM.
func (g Gate) checkPrograms(ctx context.Context, r admission.Request) (errs field.ErrorList, err error) {
	var vm, old v1.VirtualMachine
	if err := json.Unmarshal(r.Object.Raw, &vm); err != nil {
		return nil, err
	}
	_ = json.Unmarshal(r.OldObject.Raw, &old) // There is none at creation.
	programs := pod.NewPrograms(&vm.Spec, &old.Spec)
	if len(programs) == 0 {
		return nil, nil
	}
	allowed, err := g.mayCreatePods(ctx, r)
	if err != nil {
		return nil, fmt.Errorf("ask whether %s may create pods: %w", r.UserInfo.Username, err)
	}
	for _, p := range programs {
		if path := field.NewPath("spec", string(p)); slices.Contains(g.Forbidden, p) {
			errs = append(errs, field.Forbidden(path, pod.TurnedOff+string(p)))
		} else if !allowed {
			errs = append(errs, field.Forbidden(path, fmt.Sprintf(
				"runs a program in the VM's pod, and %s may not create pods in namespace %s", r.UserInfo.Username, r.Namespace)))
		}
	}
	return errs, nil
}

func (g Gate) mayCreatePods(ctx context.Context, r admission.Request) (bool, error) {
	user := r.UserInfo
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: r.Namespace, Verb: "create", Resource: "pods"},
	}}
	for key, value := range user.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(value)
	}
	err := g.Client.Create(ctx, review)
	return review.Status.Allowed, err
}
