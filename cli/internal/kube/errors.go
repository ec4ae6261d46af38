package kube

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// advice is an API error in other words.
type advice struct {
	error
	text string
}

func (a advice) Error() string { return a.text }
func (a advice) Unwrap() error { return a.error }

// explain says what to do about an error in a request for a VM or a migration.
func (c *Cluster) explain(err error) error {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsNotFound(err) {
		return err
	}
	switch details := status.ErrStatus.Details; {
	// For a kind that it does not know, the API server has a bare 404 that names no object.
	case apierrors.IsUnexpectedServerError(err) || details == nil || details.Name == "":
		return advice{err, fmt.Sprintf("the cluster at %s does not have the %s API: install Bellows's Helm chart, "+
			"or choose another cluster with --context",
			c.config.Host, v1.GroupVersion)}
	case details.Kind == vmResource:
		return advice{
			err, fmt.Sprintf("no VM %q in the namespace %q: see kubectl bellows ls, or choose another namespace with -n",
				details.Name, c.namespace),
		}
	default:
		return err
	}
}
