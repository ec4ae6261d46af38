package v1

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Disk is a file system that is mounted in the guest. It has exactly one source.
type Disk struct {
	// Name identifies the disk, in up to 32 characters.
	Name string `json:"name"`
	// MountPath is where the guest mounts it.
	MountPath string `json:"mountPath"`
	// SubPath mounts only this file of a ConfigMap or Secret, as the file mountPath, and hides nothing beside it.
	SubPath string `json:"subPath,omitempty"`
	// ReadOnly mounts it read-only.
	ReadOnly *bool `json:"readOnly,omitempty"`
	// Watch follows changes to a ConfigMap or Secret.
	Watch *bool `json:"watch,omitempty"`
	// Owner owns the files of a ConfigMap or Secret: USER or USER:GROUP, each a number or a name in the
	// guest's image. Default: the image's USER.
	Owner *intstr.IntOrString `json:"owner,omitempty"`
	// ImportFrom copies another claim's files into the disk's new claim, once, before the VM first boots. It needs a
	// cluster. It may be removed later.
	ImportFrom *ImportSource `json:"importFrom,omitempty"`

	// EmptyDisk is a disk that is blank at each boot.
	EmptyDisk *EmptyDisk `json:"emptyDisk,omitempty"`
	// ConfigMap holds a ConfigMap's keys as files.
	ConfigMap *corev1.ConfigMapVolumeSource `json:"configMap,omitempty"`
	// Secret holds a Secret's keys as files.
	Secret *corev1.SecretVolumeSource `json:"secret,omitempty"`
	// Tmpfs is a file system in the guest's memory.
	Tmpfs *Tmpfs `json:"tmpfs,omitempty"`
	// PersistentVolumeClaim is a disk that outlives the VM, in block or file system mode. It is
	// formatted if it is blank. On one host it is a named volume.
	PersistentVolumeClaim *corev1.PersistentVolumeClaimVolumeSource `json:"persistentVolumeClaim,omitempty"`
	// VolumeClaimTemplate is such a disk whose claims Bellows creates. The VM can migrate on any storage,
	// because its data is copied to a new claim if necessary. The claim outlives the VM.
	VolumeClaimTemplate *ClaimTemplate `json:"volumeClaimTemplate,omitempty"`
}

// ClaimName returns the name of the disk's claim in a VM of that name, or "" if it has none. For a template that is the
// name of the first claim, which goes on identifying the volume.
func (d *Disk) ClaimName(vm string) string {
	switch {
	case d.PersistentVolumeClaim != nil:
		return d.PersistentVolumeClaim.ClaimName
	case d.VolumeClaimTemplate != nil:
		return cmp.Or(d.VolumeClaimTemplate.ClaimName, d.Name+"-"+vm)
	default:
		return ""
	}
}

// VolumeLabel is on each claim of a template. Its value is the first claim's name, shortened if it is too long.
const VolumeLabel = "vm.neon.tech/volume"

// ClaimTemplate describes the claims of a disk.
type ClaimTemplate struct {
	// ClaimName names the first claim; later ones add a suffix. If it exists, it is used, and is deleted once a
	// migration has copied it. Fixed after creation. Default: the disk's name, a hyphen and the VM's name.
	ClaimName string `json:"claimName,omitempty"`
	// Metadata is given to each new claim.
	// +optional
	Metadata ClaimMetadata `json:"metadata,omitzero"`
	// Spec is that of each new claim; accessModes defaults to ReadWriteOnce, and only the first claim gets a
	// data source. A larger size expands the claim. Another class, volume mode or access mode migrates the VM
	// to a new one.
	Spec corev1.PersistentVolumeClaimSpec `json:"spec"`
}

// ClaimMetadata is a claim's labels and annotations.
type ClaimMetadata struct {
	// Labels are the claim's labels.
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations are the claim's annotations.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// VolumeStatus is the claim that has the data of a disk with a volumeClaimTemplate.
type VolumeStatus struct {
	// Disk is the disk's name.
	Disk string `json:"disk"`
	// ClaimName changes when a migration copies the volume.
	ClaimName string `json:"claimName"`
	// Capacity is the claim's, once it is bound.
	// +optional
	Capacity resource.Quantity `json:"capacity,omitzero"`
}

// EmptyDisk is a blank disk.
type EmptyDisk struct {
	// Size is the disk's size.
	Size resource.Quantity `json:"size"`
	// Discard returns freed blocks to the host.
	Discard bool `json:"discard,omitempty"`
	// EnableQuotas turns on project quotas.
	EnableQuotas bool `json:"enableQuotas,omitempty"`
}

// Tmpfs is a file system in the guest's memory.
type Tmpfs struct {
	// Size is the most that it may hold.
	Size resource.Quantity `json:"size"`
}
