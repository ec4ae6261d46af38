package store

import (
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// imagePrefix starts the name of a disk that is for one of the image's VOLUMEs.
const imagePrefix = "image-volume-"

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// IsImageVolume reports whether a disk is for one of the image's VOLUMEs.
func IsImageVolume(d v1.Disk) bool {
	return d.PersistentVolumeClaim != nil && strings.HasPrefix(d.Name, imagePrefix)
}

// ImageVolumeDisks returns a disk for each of an image's VOLUMEs that no disk of the VM covers. The volume's name
// depends only on the VM's name and the path, so the next VM of that name finds it.
func ImageVolumeDisks(vm *v1.VirtualMachine, paths []string) (added []v1.Disk) {
	for _, at := range paths {
		covers := func(d v1.Disk) bool { return strings.HasPrefix(at+"/", path.Clean(d.MountPath)+"/") }
		if slices.ContainsFunc(vm.Spec.Disks, covers) || slices.ContainsFunc(added, covers) {
			continue
		}
		// Without the hash, another VM and path could produce the same name.
		hash := fmt.Sprintf("%.4x", sha256.Sum256([]byte(vm.Name+at)))
		added = append(added, v1.Disk{
			Name: imagePrefix + hash, MountPath: at,
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{
				ClaimName: VolumeName(vm.Name+"-"+path.Base(at), hash),
			},
		})
	}
	return added
}

// VolumeName builds a valid volume name from readable words and a unique suffix.
func VolumeName(words, suffix string) string {
	const most = 200
	words = notInName.ReplaceAllString(strings.ToLower(words), "-")
	return strings.Trim(words[:min(len(words), most)], "-") + "-" + suffix
}

// IsDiskOf reports whether a VM has the volume among its disks.
func (v Volume) IsDiskOf(vm *v1.VirtualMachine) bool {
	return slices.ContainsFunc(vm.Spec.Disks, func(d v1.Disk) bool {
		return d.PersistentVolumeClaim != nil && d.PersistentVolumeClaim.ClaimName == v.Name()
	})
}
