package fleet

import (
	"testing"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestAPodThatItsVMHasLeftIsRoomAlready(t *testing.T) {
	for name, c := range map[string]struct {
		status v1.VirtualMachineStatus
		lacks  bool
	}{
		"its pod":    {v1.VirtualMachineStatus{PodName: "a-pod"}, true},
		"its target": {v1.VirtualMachineStatus{PodName: "other", Migration: &v1.ActiveMigration{TargetPodName: "a-pod"}}, true},
		"its source": {v1.VirtualMachineStatus{PodName: "other"}, false},
	} {
		g := running("a", 20, v1.BestEffort)
		g.Status = c.status
		w := newWorld(t, g)
		lacking, err := roomMaker{w.Fleet}.lacking(t.Context(), "hot", nil)
		if w.must(err); (lacking != size{}) != c.lacks {
			t.Errorf("with %s on the node, that lacks %+v", name, lacking)
		}
	}
}
