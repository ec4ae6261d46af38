package runnerapi

import (
	"github.com/bellows-vm/bellows/proto/units"
)

// Disk is a file system of the guest's beside its root.
type Disk struct {
	Name      string   `json:"name"`
	Kind      DiskKind `json:"kind"`
	MountPath string   `json:"mountPath"`
	ReadOnly  bool     `json:"readOnly,omitempty"`
	// Size is that of an EmptyDisk or a Tmpfs.
	Size    units.Bytes `json:"size,omitempty"`
	Discard bool        `json:"discard,omitempty"`
	Quotas  bool        `json:"quotas,omitempty"`
	// Source is where the runner finds Files or a Volume. The driver fills it in.
	Source string `json:"source,omitempty"`
	// FromImage gives a Volume that is new what the image has at MountPath.
	FromImage bool `json:"fromImage,omitempty"`
	// Watch passes on changes to Files.
	Watch bool `json:"watch,omitempty"`
	// MinFiles is the fewest Files that are passed on. While Source has fewer, the guest keeps those that it has.
	MinFiles int `json:"minFiles,omitempty"`
}

// ReasonStorageFull is that of a DiskProblem for which the guest is paused.
const ReasonStorageFull = "StorageFull"

// DiskKind is what holds a Disk's data.
type DiskKind string

const (
	// EmptyDisk is blank at each boot, and is copied in a migration.
	EmptyDisk DiskKind = "empty"
	// Tmpfs is in the guest's memory.
	Tmpfs DiskKind = "tmpfs"
	// Files are a ConfigMap's or a Secret's. Their source is a directory as the kubelet writes it.
	Files DiskKind = "files"
	// Volume outlives the VM. Its source is a block device, or a directory in which the runner
	// keeps VolumeFile. A migration's target must have the same one.
	Volume DiskKind = "volume"
)

const (
	// VolumeFile is a raw disk with an unpartitioned ext4. Its name is the format's version.
	VolumeFile = "bellows-v1.img"
	// TLSDisk names the Files with the VM's certificate. No disk of a user's has such a name.
	TLSDisk = "bellows.tls"
)
