package kube

import (
	"context"
	"fmt"
	"iter"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// detachedTimeout bounds a request that Ctrl-C does not interrupt.
const detachedTimeout = 15 * time.Second

// Migrate creates a migration and yields it at each change. A finished migration stays in the cluster as a record.
// Leaving the loop early deletes the migration, which cancels it.
func (c *Cluster) Migrate(
	ctx context.Context, request *v1.VirtualMachineMigration,
) iter.Seq2[*v1.VirtualMachineMigration, error] {
	return func(yield func(*v1.VirtualMachineMigration, error) bool) {
		// Interrupting this request could leave a migration whose generated name we never learn.
		detached, cancel := detach(ctx)
		defer cancel()
		created, err := c.migrations.Create(detached, request, metav1.CreateOptions{})
		if err != nil {
			yield(nil, c.explain(err))
			return
		}
		for m, err := range follow(ctx, c.migrations, created.Name) {
			if err != nil {
				c.cancelMigration(ctx, created.Name)
				yield(nil, c.explain(err))
				return
			}
			m.TypeMeta = v1.TypeMeta(v1.KindVirtualMachineMigration)
			m.Default()
			more := yield(m, nil)
			if m.Status.Phase.Ended() {
				return
			} else if !more {
				c.cancelMigration(ctx, created.Name)
				return
			}
		}
		yield(nil, fmt.Errorf("the migration %q was deleted before it ended", created.Name))
	}
}

func (c *Cluster) cancelMigration(ctx context.Context, name string) {
	ctx, cancel := detach(ctx)
	defer cancel()
	if err := c.migrations.Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		fmt.Fprintf(c.Warnings,
			"warning: the migration is still running (%v): to cancel it, run kubectl delete -n %s %s %s\n",
			err, c.namespace, migrationResource, name)
	}
}

func detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), detachedTimeout)
}
