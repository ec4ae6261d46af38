// Package vmimage defines the VM image format.
//
// A VM image is one qcow2 file that holds an unpartitioned ext4 file system: the
// container's root, plus the container's configuration at ConfigPath. In a registry it
// travels as an OCI image with that file at DiskPath. It holds no Bellows code, so an
// upgrade of Bellows rebuilds no image.
package vmimage

import (
	"encoding/json"
	"fmt"
	"io"
)

const (
	// FormatVersion is the newest version that this release reads and writes.
	FormatVersion = 2
	// DiskPath is where the OCI form of a VM image keeps the disk.
	DiskPath = "/disk.qcow2"
	// DigestPath is where the OCI form keeps a digest of the disk, as text.
	DigestPath = DiskPath + ".digest"
	// FormatLabel is the label under which the OCI form states its format version.
	FormatLabel = "vm.neon.tech/image-format"
	// ConfigPath is where the root file system keeps its Config.
	ConfigPath = "/.bellows/image.json"
	// MaxConfigSize bounds the file at ConfigPath, in bytes.
	MaxConfigSize = 1 << 20
)

// Config is the part of a container image's configuration that applies to a VM.
type Config struct {
	FormatVersion int      `json:"formatVersion"`
	Entrypoint    []string `json:"entrypoint,omitempty"`
	Cmd           []string `json:"cmd,omitempty"`
	// Env holds NAME=value pairs.
	Env []string `json:"env,omitempty"`
	// User is user, uid, user:group or uid:gid. Empty means root.
	User       string `json:"user,omitempty"`
	WorkingDir string `json:"workingDir,omitempty"`
	// StopSignal is a name such as SIGINT, or a number. Empty means SIGTERM.
	StopSignal string `json:"stopSignal,omitempty"`
	// Volumes are the clean, absolute paths of the image's VOLUMEs, in order. It is nil, and not
	// empty, in an image whose builder did not record them.
	Volumes []string `json:"volumes,omitzero"`
	// Commands run beside the workload.
	Commands []Command `json:"commands,omitempty"`
	// ShutdownHook is a script that root runs first when the VM is asked to stop.
	ShutdownHook string `json:"shutdownHook,omitempty"`
}

// ReadConfig decodes the file at ConfigPath.
func ReadConfig(r io.Reader) (Config, error) {
	var c Config
	if err := json.NewDecoder(io.LimitReader(r, MaxConfigSize)).Decode(&c); err != nil {
		return Config{}, fmt.Errorf("%s is damaged: %w", ConfigPath, err)
	}
	if c.FormatVersion < 1 || c.FormatVersion > FormatVersion {
		return Config{}, fmt.Errorf("the image has format %d, but this release reads formats 1 to %d: "+
			"upgrade Bellows or rebuild the image",
			c.FormatVersion, FormatVersion)
	}
	return c, nil
}
