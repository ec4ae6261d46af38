package listing

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// ErrReplaced is wrapped by the error of CheckSame.
var ErrReplaced = errors.New("was removed, and a new VM has its name")

// CheckSame is for a command that has waited, and so may find another VM under the name that it
// was given. An empty uid is that of any VM.
func CheckSame(uid types.UID, vm *v1.VirtualMachine) error {
	if uid != "" && uid != vm.UID {
		return fmt.Errorf("VM %q %w", vm.Name, ErrReplaced)
	}
	return nil
}
