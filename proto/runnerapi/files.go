package runnerapi

// The files in a runner's directory that its driver may rely on.
const (
	// SocketFile is the unix socket on which the runner serves.
	SocketFile = "runner.sock"
	// RootDiskFile is the root disk's overlay. A runner boots from it if it is there. In a
	// migration's target it appears at the commit, before the guest runs.
	RootDiskFile = "root.qcow2"
	// ScratchDir has the disks that last for one boot.
	ScratchDir = "drives"
	// FinalFile is the default file for the runner's last Observed, in phase Moved or Ended.
	FinalFile = "final.json"
)

// RawSuffix ends the name of a base image that is raw: the root disk of a snapshot. Any other is qcow2.
const RawSuffix = ".img"

// DigestSuffix names the file, beside a base image, that holds a digest of its content.
// A migration copies the base too unless both runners find the same digest.
const DigestSuffix = ".digest"
