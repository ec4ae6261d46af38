package v1

import (
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// ImportedAnnotation is on a claim once it has the files of an importFrom. Its value is that claimName and subPath.
const ImportedAnnotation = "volume.vm.neon.tech/imported"

// ImportSource is a directory in a Filesystem claim that a pod has filled. It is mounted read-only.
type ImportSource struct {
	// ClaimName names a claim in the VM's namespace. The import waits until no pod can write to it.
	ClaimName string `json:"claimName"`
	// SubPath is the directory in the claim, as in a pod's volumeMounts. Default: its top.
	SubPath string `json:"subPath,omitempty"`
}

func (s *VirtualMachineSpec) validateImport(p *field.Path, d Disk, vm string) field.ErrorList {
	from := d.ImportFrom
	if from == nil {
		return nil
	}
	errs := objectName(p.Child("claimName"), from.ClaimName)
	if !d.Writable() {
		errs = append(errs, field.Forbidden(p, "needs a writable persistentVolumeClaim or a volumeClaimTemplate"))
	}
	usesSource := func(o Disk) bool { return o.ClaimName(vm) == from.ClaimName }
	if from.ClaimName != "" && slices.ContainsFunc(s.Disks, usesSource) {
		errs = append(errs, field.Invalid(p.Child("claimName"), from.ClaimName,
			"is also the claim of one of the VM's disks: the files are copied, so give that disk another claimName"))
	}
	if sub := from.SubPath; path.IsAbs(sub) || slices.Contains(strings.Split(sub, "/"), "..") ||
		strings.ContainsRune(sub, 0) || len(sub) > maxPathLength {
		errs = append(errs, field.Invalid(p.Child("subPath"), sub, "must be a relative path without .. as an element"))
	}
	return errs
}
