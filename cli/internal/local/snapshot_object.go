package local

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// snapshotObject describes a snapshot or a backup as a cluster would.
func snapshotObject(e snapstore.Entry) *v1.VirtualMachineSnapshot {
	object := &v1.VirtualMachineSnapshot{TypeMeta: v1.TypeMeta(v1.KindVirtualMachineSnapshot)}
	object.Name = e.Name
	m, s := e.Manifest, &object.Status
	vm, err := m.VirtualMachine()
	if err := cmp.Or(e.Err, snapstore.Named(e.Name, err)); err != nil {
		s.Phase, s.Message = v1.SnapshotFailed, err.Error()
		return object
	}
	object.CreationTimestamp = metav1.NewTime(m.Created)
	object.Spec = v1.VirtualMachineSnapshotSpec{VMName: vm.Name, DisksOnly: m.Memory == nil}
	s.Phase, s.VMName, s.ID, s.Time = v1.SnapshotReady, vm.Name, m.ID, new(object.CreationTimestamp)
	s.Size, s.Stored = new(v1.Quantity(m.Data())), new(v1.Quantity(m.Stored))
	if m.Memory != nil {
		s.Memory = &v1.SnapshotMemory{Size: translate.APISize(m.Memory.Size), Accelerator: m.Memory.Runtime.Accelerator}
	}
	for _, d := range vm.Spec.Disks {
		if part, found := m.Part(snapstore.VolumePart(d.Name)); found {
			s.Volumes = append(s.Volumes, v1.SnapshotVolume{Disk: d.Name, Size: v1.Quantity(part.Size)})
		}
	}
	return object
}
