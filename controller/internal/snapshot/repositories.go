package snapshot

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/internal/repository"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Repositories reads the Secrets that describe repositories.
type Repositories struct {
	live client.Reader
	// recent maps a snapshot's UID to its repository, because each report of a runner's progress leads to a reconcile.
	recent *cache.Expiring
}

// NewRepositories takes a client of the API server, since the controller cannot watch Secrets.
func NewRepositories(live client.Reader) Repositories { return Repositories{live, cache.NewExpiring()} }

// Of returns a snapshot's repository. The problem is one that a user must fix.
func (all Repositories) Of(
	ctx context.Context, s *v1.VirtualMachineSnapshot,
) (r runnerapi.Repository, _ *runnerapi.Problem, _ error) {
	if known, found := all.recent.Get(s.UID); found {
		return known.(runnerapi.Repository), nil, nil
	}
	name := cmp.Or(s.Spec.Repository, v1.DefaultRepository)
	problem := func(what string) *runnerapi.Problem {
		return runnerapi.Problemf(v1.ReasonRepositoryUnavailable, "the repository's Secret %s %s", name, what)
	}
	var secret corev1.Secret
	switch err := all.live.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: name}, &secret); {
	case apierrors.IsNotFound(err):
		return r, problem("does not exist: create it, with the keys BELLOWS_REPOSITORY, BELLOWS_REPOSITORY_PASSWORD, " +
			"AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"), nil
	case apierrors.IsForbidden(err):
		return r, problem("is not one that the controller may read: add its name to the chart's repositorySecrets"), nil
	case err != nil:
		return r, nil, err
	}
	r, err := repository.FromSecret(secret.Data)
	if err != nil {
		return r, problem("is not valid: " + err.Error()), nil
	}
	all.recent.Set(s.UID, r, retryInterval/2)
	return r, nil, nil
}
