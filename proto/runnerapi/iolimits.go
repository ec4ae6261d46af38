package runnerapi

import "github.com/bellows-vm/bellows/proto/units"

// IOLimits are rates per second. Zero means no limit.
type IOLimits struct {
	Disk    DiskLimits    `json:"disk,omitzero"`
	Network NetworkLimits `json:"network,omitzero"`
}

// DiskLimits are for the reads and writes of all the guest's disks together.
type DiskLimits struct {
	IOPS      int64       `json:"iops,omitempty"`
	Bandwidth units.Bytes `json:"bandwidth,omitempty"`
}

// NetworkLimits are for what the guest receives and sends on all its interfaces together.
type NetworkLimits struct {
	Ingress units.Bytes `json:"ingress,omitempty"`
	Egress  units.Bytes `json:"egress,omitempty"`
}

// IOLimitsStatus is the outcome of a runner's latest attempt to set the limits.
type IOLimitsStatus struct {
	Requested IOLimits `json:"asked,omitzero"`
	Applied   IOLimits `json:"inForce,omitzero"`
	// Failure is why they differ.
	Failure *Problem `json:"failure,omitempty"`
}
