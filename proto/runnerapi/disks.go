package runnerapi

import "github.com/bellows-vm/bellows/proto/units"

// Disk is a file system that the guest mounts in addition to its root.
type Disk struct {
	Name      string   `json:"name"`
	Kind      DiskKind `json:"kind"`
	MountPath string   `json:"mountPath"`
	ReadOnly  bool     `json:"readOnly,omitempty"`
	// Sealed makes it read-only once the disks inside it are mounted.
	Sealed bool `json:"sealed,omitempty"`
	// Size is that of an EmptyDisk or a Tmpfs.
	Size    units.Bytes `json:"size,omitempty"`
	Discard bool        `json:"discard,omitempty"`
	Quotas  bool        `json:"quotas,omitempty"`
	// Source is where the runner finds Files or a Volume. The driver fills it in.
	Source string `json:"source,omitempty"`
	// FromImage copies the image's files at MountPath to a new Volume.
	FromImage bool `json:"fromImage,omitempty"`
	// Watch forwards changes of Files to the guest.
	Watch bool `json:"watch,omitempty"`
	// Owner, unless empty, owns Files in the guest. It is written as a Dockerfile's USER.
	Owner string `json:"owner,omitempty"`
	// SubPath, unless empty, is the one of the Files that is mounted.
	SubPath string `json:"subPath,omitempty"`
	// MinFiles is the fewest Files that are forwarded. While Source has fewer, the guest keeps its current ones.
	MinFiles int `json:"minFiles,omitempty"`
}

// DiskUse is the state of one of the guest's file systems.
type DiskUse struct {
	// Name is a Disk's, or RootDisk.
	Name       string      `json:"name"`
	MountPath  string      `json:"mountPath"`
	Used       units.Bytes `json:"used"`
	Capacity   units.Bytes `json:"capacity"`
	UsedInodes int64       `json:"usedInodes"`
	Inodes     int64       `json:"inodes"`
	// Full is set if writes fail, or are about to.
	Full Shortage `json:"full,omitempty"`
}

// RootDisk names the root disk in a DiskUse. It is not a valid name for a user's disk.
const RootDisk = "rootDisk"

// Shortage is what a full file system lacks.
type Shortage string

// The shortages, which are also the reasons of the condition DiskFull.
const (
	NoSpace  Shortage = "NoSpace"
	NoInodes Shortage = "NoInodes"
)

// DescribeFull returns a sentence for users about a disk that is full.
func (u DiskUse) DescribeFull() string {
	what := "disk " + u.Name + " at " + u.MountPath
	if u.Name == RootDisk {
		what = "the root disk"
	}
	if u.Full == NoInodes {
		return what + " is full (it has no inodes left)"
	}
	return what + " is full"
}

// ReasonStorageFull is the reason of a DiskProblem that has paused the guest.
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
	// keeps VolumeFile. A migration's target has the same one, or a blank one to copy it to.
	Volume DiskKind = "volume"
)

const (
	// VolumeFile is a raw disk with an unpartitioned ext4. Its name is the format's version.
	VolumeFile = "bellows-v1.img"
	// VolumeOverlayFile takes its place in the volume of a branch. It is a qcow2 overlay on VolumeBaseFile.
	VolumeOverlayFile = "bellows-v1.qcow2"
	// VolumeBaseFile is a raw disk that is never written.
	VolumeBaseFile = "bellows-v1.base"
	// TLSDisk names the Files with the VM's certificate. It is not a valid name for a user's disk.
	TLSDisk = "bellows.tls"
)
