package runnerapi

import (
	"encoding/json"

	"github.com/bellows-vm/bellows/proto/units"
)

// SnapshotLocation is where a snapshot is kept. It has a Dir or a Repository.
type SnapshotLocation struct {
	Name string `json:"name"`
	// Dir is one host's directory of snapshots.
	Dir        string      `json:"dir,omitempty"`
	Repository *Repository `json:"repository,omitempty"`
}

// Repository is all that is needed to use a repository of backups.
type Repository struct {
	// URL is a directory, or s3://BUCKET/PREFIX.
	URL string `json:"url"`
	// Password encrypts the repository's key.
	Password string `json:"password"`
	// The rest is for S3. An empty Endpoint is Amazon's, and CACertificates are PEM.
	Endpoint        string `json:"endpoint,omitempty"`
	Region          string `json:"region,omitempty"`
	AccessKeyID     string `json:"accessKeyID,omitempty"`
	SecretAccessKey string `json:"secretAccessKey,omitempty"`
	SessionToken    string `json:"sessionToken,omitempty"`
	CACertificates  string `json:"caCertificates,omitempty"`
}

// SnapshotRequest makes a runner take a snapshot, after resuming the VM if it is suspended. Each ID is attempted once.
// Removing the request cancels it, and so does a migration or a stop.
type SnapshotRequest struct {
	ID        string           `json:"id"`
	To        SnapshotLocation `json:"to"`
	DisksOnly bool             `json:"disksOnly,omitempty"`
	// VM is the VirtualMachine, which the runner stores in the snapshot's manifest.
	VM json.RawMessage `json:"vm"`
	// ScratchLimit, unless zero, bounds what the runner keeps in its directory meanwhile: the memory, and the old
	// content of the blocks that the guest overwrites.
	ScratchLimit units.Bytes `json:"scratchLimit,omitempty"`
}

// Snapshot is a runner's report on the latest SnapshotRequest.
type Snapshot struct {
	ID   string       `json:"id,omitempty"`
	Step SnapshotStep `json:"step,omitempty"`
	// Disk is the progress of StepStoring.
	Disk Transfer `json:"disk,omitzero"`
	// Downtime is how long the workload did not run.
	Downtime units.Millis `json:"downtimeMs,omitempty"`
	// Stored is what the snapshot added to its location.
	Stored  units.Bytes `json:"stored,omitempty"`
	Failure *Problem    `json:"failure,omitempty"`
}

// SnapshotStep is a runner's progress in taking a snapshot.
type SnapshotStep string

// The steps of a snapshot, in order. Either of the first two can lead to SnapshotFailed.
const (
	// SnapshotCapturing lasts until the instant that the snapshot shows.
	SnapshotCapturing SnapshotStep = "capturing"
	// SnapshotStoring copies the disks as they were at that instant.
	SnapshotStoring   SnapshotStep = "storing"
	SnapshotCompleted SnapshotStep = "completed"
	SnapshotFailed    SnapshotStep = "failed"
)

// The reasons of a Snapshot's Failure.
const (
	// ReasonSnapshotInterrupted is a snapshot that gave way to a migration or a stop, or was cancelled.
	ReasonSnapshotInterrupted = "Interrupted"
	ReasonSnapshotFailed      = "SnapshotFailed"
)

// Restore makes a runner start the VM from a snapshot, if it is in the first message.
//
// The runner writes the disks, reports RestoreStatus.Written, and waits. The driver durably records that the restore is
// done, and only then removes Desired.Restore, which lets the guest run. So a restore is repeated after any failure
// before that, and never overwrites what the guest has written since.
type Restore struct {
	// ID is the same for every attempt at one restore. It has at most 64 letters, digits and hyphens.
	ID   string           `json:"id"`
	From SnapshotLocation `json:"from"`
	// SnapshotID, unless empty, is the ID that the snapshot must have. A name can be used again.
	SnapshotID string `json:"snapshotID,omitempty"`
	// DisksOnly boots from the disks even if the snapshot has memory.
	DisksOnly bool `json:"disksOnly,omitempty"`
	// Overwrite allows replacing volumes that have data. The runner first verifies all of a snapshot in a
	// Repository, and the driver must have verified one in a Dir.
	Overwrite bool `json:"overwrite,omitempty"`
	// CopyOnWrite makes each volume an overlay on the snapshot's file, instead of a copy. A volume is still copied
	// unless From.Dir is on its file system.
	CopyOnWrite bool `json:"copyOnWrite,omitempty"`
}

// RestoreStatus is a runner's report on a Restore.
type RestoreStatus struct {
	ID      string   `json:"id"`
	Disk    Transfer `json:"disk,omitzero"`
	Written bool     `json:"written,omitempty"`
}

// ReasonSnapshotRefused is the Result of a Restore that failed before any attempt at it had changed a disk, so the
// driver may drop it and boot the VM. After any other failure the Restore must be repeated or replaced.
const ReasonSnapshotRefused = "SnapshotRefused"
