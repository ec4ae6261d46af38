package webhook

import (
	"testing"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestTheStorageAnnotationMustBeASize(t *testing.T) {
	for size, valid := range map[string]bool{"20Gi": true, "0": true, "": false, "-1Gi": false, "20 GB": false} {
		vm := &v1.VirtualMachine{}
		vm.Default()
		vm.Annotations = map[string]string{v1.LocalStorageAnnotation: size}
		if errs := checkForCluster(vm); (len(errs) == 0) != valid {
			t.Errorf("%q: %v", size, errs)
		}
	}
}
