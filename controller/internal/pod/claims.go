package pod

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// ClaimsFinalizer keeps a pod with claims in view until it is known to have ended. A pod that
// is deleted by force would otherwise vanish while its guest still writes.
const ClaimsFinalizer = "vm.neon.tech/claims-in-use"

// Claim is a VM's or a pod's use of a PersistentVolumeClaim.
type Claim struct {
	Name, Disk string
	ReadOnly   bool
	// Object is nil if there is no such claim, or it has not been looked up.
	Object *corev1.PersistentVolumeClaim
}

// Label is on every pod that has the claim.
func (c Claim) Label() string { return "claim.vm.neon.tech/" + string(c.Object.UID) }

// Claims are all those of one VM or pod.
type Claims []Claim

// ClaimsOf returns the claims that a VM names.
func ClaimsOf(vm *v1.VirtualMachine) (claims Claims) {
	for _, d := range vm.Spec.Disks {
		if c := d.PersistentVolumeClaim; c != nil {
			claims = append(claims,
				Claim{Name: c.ClaimName, Disk: d.Name, ReadOnly: c.ReadOnly || d.ReadOnly != nil && *d.ReadOnly})
		}
	}
	return claims
}

// ClaimsIn returns the claims that a pod names.
func ClaimsIn(p *corev1.Pod) (claims Claims) {
	for _, v := range p.Spec.Volumes {
		if c := v.PersistentVolumeClaim; c != nil {
			claims = append(claims, Claim{Name: c.ClaimName, ReadOnly: c.ReadOnly})
		}
	}
	return claims
}

// Excludes reports whether they have the same claim as c, and either of the two writes.
func (cs Claims) Excludes(c Claim) bool {
	return slices.ContainsFunc(cs, func(o Claim) bool { return o.Name == c.Name && (!o.ReadOnly || !c.ReadOnly) })
}

// Missing returns why no pod can be made with these claims, if none can. One that is not
// bound is no reason, as its class may wait for the pod.
func (cs Claims) Missing() *runnerapi.Problem {
	for _, c := range cs {
		switch {
		case c.Object == nil:
			return c.problem(v1.ReasonClaimNotFound, "does not exist")
		case c.Object.DeletionTimestamp != nil:
			return c.problem(v1.ReasonClaimDeleted, "is being deleted")
		case c.Object.Status.Phase == corev1.ClaimLost:
			return c.problem(v1.ReasonClaimLost, "has lost its volume")
		}
	}
	return nil
}

// Unbound returns the first claim that has no volume yet.
func (cs Claims) Unbound() *runnerapi.Problem {
	for _, c := range cs {
		if c.Object != nil && c.Object.Status.Phase != corev1.ClaimBound {
			return c.problem(v1.ReasonClaimNotBound, "has no volume yet")
		}
	}
	return nil
}

// Unshared returns the first claim that a second pod cannot have, on another node or on the same.
func (cs Claims) Unshared(sameNode bool) *runnerapi.Problem {
	for _, c := range cs {
		if c.Object == nil || c.Object.Status.Phase != corev1.ClaimBound {
			continue
		}
		// These are the volume's, which may allow more than was asked for.
		modes := c.Object.Status.AccessModes
		shared := slices.Contains(modes, corev1.ReadWriteMany) || c.ReadOnly && slices.Contains(modes, corev1.ReadOnlyMany)
		if !shared && (!sameNode || slices.Contains(modes, corev1.ReadWriteOncePod)) {
			return c.problem(v1.ReasonClaimNotShared, fmt.Sprintf(
				"has the access modes %v, and a migration needs ReadWriteMany, or ReadOnlyMany and a read-only disk", modes))
		}
	}
	return nil
}

// Capacities returns each disk's size. A claim's status has it only once the storage, and
// any file system on it, has really grown.
func (cs Claims) Capacities() (sizes map[string]units.Bytes) {
	for _, c := range cs {
		if c.Object == nil {
			continue
		}
		size := c.Object.Status.Capacity.Storage()
		if size.IsZero() {
			// A pod may start before the cache hears that its claim is bound, to at least this.
			size = c.Object.Spec.Resources.Requests.Storage()
		}
		if sizes == nil {
			sizes = map[string]units.Bytes{}
		}
		sizes[c.Disk] = units.Bytes(size.Value())
	}
	return sizes
}

func (c Claim) problem(reason, what string) *runnerapi.Problem {
	return &runnerapi.Problem{Reason: reason, Message: fmt.Sprintf("claim %s of disk %s %s", c.Name, c.Disk, what)}
}
