package v1

import "github.com/bellows-vm/bellows/proto/units"

// Annotations of a PersistentVolumeClaim.
const (
	// CreatedBlankAnnotation is "true" on a claim that Bellows created without a data source.
	CreatedBlankAnnotation = "vm.neon.tech/created-blank"
	// FormatAnnotation, if "true", is a user's consent to format a Block volume that holds anything but ext4.
	FormatAnnotation = "vm.neon.tech/format"
	// FormattedAnnotation cancels both of those. The controller adds it before a guest can write to the volume. It is
	// a separate annotation because a tool that applies manifests would put back one that was removed.
	FormattedAnnotation = "volume.vm.neon.tech/formatted"
)

// CapacityForFile returns the capacity of a Filesystem claim that holds a disk of that size. The file system around the
// disk needs space too.
func CapacityForFile(disk units.Bytes) units.Bytes { return (disk + disk/10).RoundUp(units.MiB) }
