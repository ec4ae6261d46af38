package webhook

import (
	"bytes"
	"context"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
)

// authorizer lets the user "admin" create one resource in the namespace "a".
type authorizer struct {
	client.Client
	resource string
}

func (a authorizer) Create(_ context.Context, o client.Object, _ ...client.CreateOption) error {
	r := o.(*authorizationv1.SubjectAccessReview)
	r.Status.Allowed = r.Spec.User == "admin" &&
		*r.Spec.ResourceAttributes == authorizationv1.ResourceAttributes{Namespace: "a", Verb: "create", Resource: a.resource}
	return nil
}

func TestProgramsInThePodNeedTheRightToCreateOne(t *testing.T) {
	plain := vmWith(`{"use":1}`)
	for program, value := range map[pod.Program]string{
		pod.InitScript: `"one"`, pod.RunnerImage: `"one"`, pod.ExtraInitContainers: `[{"name":"c","image":"one"}]`,
	} {
		with := bytes.Replace(plain, []byte(`"spec":{`), []byte(`"spec":{"`+string(program)+`":`+value+`,`), 1)
		changed := bytes.Replace(with, []byte(`"one"`), []byte(`"two"`), 1)
		for _, c := range []struct {
			what, user  string
			object, old []byte
			forbidden   pod.Forbidden
			want        string
		}{
			{"set", "admin", with, nil, nil, ""},
			{"set", "tenant", with, nil, nil, "tenant may not create pods in namespace a"},
			{"added", "tenant", with, plain, nil, "may not create pods"},
			{"changed", "tenant", changed, with, nil, "may not create pods"},
			{"kept", "tenant", with, with, pod.Forbidden{program}, ""},
			{"removed", "tenant", plain, with, pod.Forbidden{program}, ""},
			{"set", "admin", with, nil, pod.Forbidden{program}, "allow." + string(program)},
		} {
			r := request(c.object, c.old)
			r.Namespace, r.UserInfo.Username = "a", c.user
			got := validator{Client: authorizer{resource: "pods"}, Forbidden: c.forbidden}.validate(t.Context(), r)
			if got.Allowed != (c.want == "") || !strings.Contains(got.Result.Message, c.want) {
				t.Errorf("%s %s by %s: got %q, want %q", program, c.what, c.user, got.Result.Message, c.want)
			}
		}
	}
}

func TestMetadataForInjectorsNeedsTheRightToCreateAPod(t *testing.T) {
	plain := vmWith(`{"use":1}`)
	for metadata, gated := range map[string]bool{
		`"annotations":{"vault.hashicorp.com/agent-inject-command-x":"id"}`:                           true,
		`"annotations":{"container.apparmor.security.beta.kubernetes.io/neonvm-runner":"unconfined"}`: true,
		`"labels":{"sidecar.istio.io/inject":"true"}`:                                                 true,
		`"annotations":{"example.com/istio.io":"x","notistio.io/x":"x"}`:                              false,
	} {
		with := bytes.Replace(plain, []byte(`"name":"db"`), []byte(`"name":"db",`+metadata), 1)
		allowed := func(user string, old []byte) bool {
			r := request(with, old)
			r.Namespace, r.UserInfo.Username = "a", user
			return validator{Client: authorizer{resource: "pods"}}.validate(t.Context(), r).Allowed
		}
		if allowed("tenant", nil) == gated || allowed("tenant", plain) == gated {
			t.Errorf("%s: a tenant's right to set it should be %t", metadata, !gated)
		}
		if !allowed("admin", nil) || !allowed("tenant", with) {
			t.Errorf("%s: an administrator must be able to set it, and a tenant to keep it", metadata)
		}
	}
}
