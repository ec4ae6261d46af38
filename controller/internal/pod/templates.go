package pod

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// A disk with a template has a series of claims: the first, and a copy for each migration that moves it. The claims
// themselves record which is current, because they outlive the VM. It is the one with the highest generation that
// is committed, so removing one label changes claims.
const (
	// VolumeLabel is on each claim of the series. Its value is Claim.Volume.
	VolumeLabel = v1.VolumeLabel
	// UncommittedLabel is on a copy until its migration is known to have committed.
	UncommittedLabel = "vm.neon.tech/uncommitted"
	// claimGenerationAnnotation is one more on a copy than on its source. The first claim has none.
	claimGenerationAnnotation = "vm.neon.tech/volume-generation"
	// templateAnnotation is the storage that the template asked for, which a webhook may have overridden.
	templateAnnotation = "vm.neon.tech/template"
	// contentPrefix starts the annotations that describe a volume's content, and so follow it to a copy.
	contentPrefix = "volume.vm.neon.tech/"
)

// volumeKey returns a label's value that identifies the volume with that first claim.
func volumeKey(claim string) string {
	if len(claim) <= validation.LabelValueMaxLength {
		return claim
	}
	return fmt.Sprintf("%.46s-%.8x", claim, sha256.Sum256([]byte(claim)))
}

// CopyID ends the names of the claims of a migration's target. Each target has its own, since a claim ties a pod to
// a node.
func CopyID(active *v1.ActiveMigration) string {
	return fmt.Sprintf("%.5x", sha256.Sum256([]byte(string(active.UID)+active.TargetPodName)))
}

// CopyIDOf returns the CopyID in the name of a claim.
func CopyIDOf(claim string) string { return claim[strings.LastIndexByte(claim, '.')+1:] }

func (c Claim) copyName(id string) string { return c.First + "." + id }

// Uncommitted reports whether a claim is a copy that has not replaced its source.
func Uncommitted(o *corev1.PersistentVolumeClaim) bool {
	return o != nil && metav1.HasLabel(o.ObjectMeta, UncommittedLabel)
}

// claimGeneration returns -1 if there is no claim.
func claimGeneration(o *corev1.PersistentVolumeClaim) int {
	if o == nil {
		return -1
	}
	n, _ := strconv.Atoi(o.Annotations[claimGenerationAnnotation])
	return n
}

func (c *Claim) advanceTo(o *corev1.PersistentVolumeClaim) {
	if claimGeneration(o) > claimGeneration(c.Object) {
		c.Name, c.Object = o.Name, o
	}
}

// Current returns the claims with each template's Name and Object chosen from its Series. A migration commits all
// its copies at once, so one that is committed stands for the rest.
func (cs Claims) Current() Claims {
	cs = slices.Clone(cs)
	for i, c := range cs {
		for _, o := range c.Series {
			// A tool may have recreated the first claim, blank, after a copy replaced it.
			if !Uncommitted(o) && (o.Name != c.First || c.Name == c.First) {
				cs[i].advanceTo(o)
			}
		}
	}
	for _, c := range cs {
		if claimGeneration(c.Object) > 0 {
			cs = cs.WithCopies(CopyIDOf(c.Name))
		}
	}
	return cs
}

// WithCopies returns the claims as they are once the copies with that ID are committed.
func (cs Claims) WithCopies(id string) Claims {
	cs = slices.Clone(cs)
	for i, c := range cs {
		for _, o := range c.Series {
			if o.Name == c.copyName(id) {
				cs[i].advanceTo(o)
			}
		}
	}
	return cs
}

// OfTarget returns the claims of a migration's target, and the names of the new ones. A new claim that does not exist
// has no Object.
func (cs Claims) OfTarget(active *v1.ActiveMigration) (Claims, runnerapi.NewClaims) {
	id, names := CopyID(active), runnerapi.NewClaims{}
	cs = cs.WithCopies(id)
	for i, c := range cs {
		if !slices.Contains(active.CopiedVolumes, c.Disk) {
			continue
		}
		names[c.Disk] = c.copyName(id)
		if c.Name != names[c.Disk] {
			cs[i].Name, cs[i].Object = names[c.Disk], nil
		}
	}
	return cs, names
}

// ToCopy returns the disks that need a new claim in a migration, which may or may not stay on the same node.
func (cs Claims) ToCopy(sameNode bool) (disks []string) {
	for _, c := range cs {
		if c.Template != nil && c.Object != nil && (c.MustMove() || !c.sharable(sameNode)) {
			disks = append(disks, c.Disk)
		}
	}
	return disks
}

// MustMove reports whether the volume needs a new claim even if the VM stays on its node.
func (c Claim) MustMove() bool { return c.WrongStorage() || c.deletedAsCopy() }

// deletedAsCopy reports whether the current claim is being deleted, and the one that it replaced is not. Then someone
// deleted a mere copy, too late to stop the runners' commit. Kubernetes keeps it only while a pod has it.
func (c Claim) deletedAsCopy() bool {
	return c.Object != nil && c.Object.DeletionTimestamp != nil &&
		slices.ContainsFunc(c.Series, func(o *corev1.PersistentVolumeClaim) bool {
			return o.Labels[VolumeLabel] == c.Volume && o.DeletionTimestamp == nil &&
				claimGeneration(o) < claimGeneration(c.Object)
		})
}

// WrongStorage reports whether the template asks for a class, volume mode or access mode that the claim lacks.
func (c Claim) WrongStorage() bool {
	if c.Template == nil || c.Object == nil {
		return false
	}
	wanted := storageOf(c.spec())
	return wanted != storageOf(&c.Object.Spec) && wanted != c.Object.Annotations[templateAnnotation]
}

func storageOf(s *corev1.PersistentVolumeClaimSpec) string {
	return fmt.Sprint(*cmp.Or(s.StorageClassName, new("")), " ",
		*cmp.Or(s.VolumeMode, new(corev1.PersistentVolumeFilesystem)), " ", slices.Sorted(slices.Values(s.AccessModes)))
}

// spec returns the template's spec. What that leaves out is as in the current claim.
func (c Claim) spec() *corev1.PersistentVolumeClaimSpec {
	s := c.Template.Spec.DeepCopy()
	has := corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}}
	if c.Object != nil {
		has = *c.Object.Spec.DeepCopy()
	}
	s.StorageClassName = cmp.Or(s.StorageClassName, has.StorageClassName)
	s.VolumeMode = cmp.Or(s.VolumeMode, has.VolumeMode)
	if len(s.AccessModes) == 0 {
		s.AccessModes = has.AccessModes
	}
	return s
}

// NewFirst returns the first claim of a template. It has no owner, so that it outlives the VM.
func (c Claim) NewFirst(namespace string) *corev1.PersistentVolumeClaim {
	m := c.Template.Metadata
	o := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: c.First, Labels: maps.Clone(m.Labels), Annotations: maps.Clone(m.Annotations),
		},
		Spec: *c.spec(),
	}
	metav1.SetMetaDataLabel(&o.ObjectMeta, VolumeLabel, c.Volume)
	metav1.SetMetaDataAnnotation(&o.ObjectMeta, templateAnnotation, storageOf(&o.Spec))
	if o.Spec.DataSource == nil && o.Spec.DataSourceRef == nil {
		o.Annotations[v1.CreatedBlankAnnotation] = "true"
	}
	return o
}

// NewCopy returns a blank claim that is large enough for a copy of the current one.
func (c Claim) NewCopy(id string) *corev1.PersistentVolumeClaim {
	o := c.NewFirst(c.Object.Namespace)
	o.Name, o.Spec.DataSource, o.Spec.DataSourceRef = c.copyName(id), nil, nil
	for key, value := range c.Object.Annotations {
		if strings.HasPrefix(key, contentPrefix) && key != v1.FormattedAnnotation {
			o.Annotations[key] = value
		}
	}
	o.Labels[UncommittedLabel], o.Annotations[v1.CreatedBlankAnnotation] = "true", "true"
	o.Annotations[claimGenerationAnnotation] = strconv.Itoa(claimGeneration(c.Object) + 1)
	needed := max(c.Object.Spec.Resources.Requests.Storage().Value(), c.Object.Status.Capacity.Storage().Value())
	if c.Block() && !(Claim{Object: o}).Block() {
		needed = int64(v1.CapacityForFile(units.Bytes(needed)))
	}
	if needed > o.Spec.Resources.Requests.Storage().Value() {
		o.Spec.Resources.Requests[corev1.ResourceStorage] = v1.Quantity(units.Bytes(needed).RoundUp(units.MiB))
	}
	return o
}

// Expansion returns the size to expand a bound claim to, or nil. A claim that will be replaced is left as it is.
func (c Claim) Expansion() *resource.Quantity {
	if c.Template == nil || !c.bound() || c.WrongStorage() {
		return nil
	}
	size := c.Template.Spec.Resources.Requests.Storage()
	if size.Cmp(*c.Object.Spec.Resources.Requests.Storage()) <= 0 || size.Cmp(*c.Object.Status.Capacity.Storage()) <= 0 {
		return nil
	}
	return size
}

// NeverUsed reports whether the claim is the first of its template, and has never had a volume.
func (c Claim) NeverUsed() bool {
	o := c.Object
	return o != nil && o.Spec.VolumeName == "" && claimGeneration(o) == 0 && o.Annotations[templateAnnotation] != ""
}

// Volumes returns the status of the disks with a template.
func (cs Claims) Volumes() (all []v1.VolumeStatus) {
	for _, c := range cs {
		if c.Template == nil {
			continue
		}
		s := v1.VolumeStatus{Disk: c.Disk, ClaimName: c.Name}
		if c.bound() {
			s.Capacity = *c.Object.Status.Capacity.Storage()
		}
		all = append(all, s)
	}
	return all
}
