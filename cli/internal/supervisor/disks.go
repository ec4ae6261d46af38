package supervisor

import (
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func (s *supervisor) volume(d v1.Disk) store.Volume {
	return store.VolumeOf(s.Dir.Home(), s.vm.Get().Name, d)
}

// lockVolumes keeps other VMs from using the volumes for as long as the supervisor runs.
func (s *supervisor) lockVolumes() error {
	vm := s.vm.Get()
	for i, d := range translate.Desired(vm).Machine.Disks {
		if d.Kind != runnerapi.Volume {
			continue
		}
		lock, err := s.volume(vm.Spec.Disks[i]).Lock(d.ReadOnly)
		if err != nil {
			return err
		}
		s.locks = append(s.locks, lock)
	}
	return nil
}

func (s *supervisor) unlockVolumes() {
	for _, lock := range s.locks {
		lock.Close()
	}
}

// locateDisks sets the host paths of the disks that a pod would have mounted.
func (s *supervisor) locateDisks(vm *v1.VirtualMachine, desired *runnerapi.Desired) {
	for i, e := range desired.Machine.EnvSources {
		desired.Machine.EnvSources[i].Source = s.Dir.Files(e.Disk)
	}
	for i, d := range vm.Spec.Disks {
		switch disk := &desired.Machine.Disks[i]; disk.Kind {
		case runnerapi.Files:
			disk.Source = s.Dir.Files(d.Name)
		case runnerapi.Volume:
			if desired.Capacities == nil {
				desired.Capacities = map[string]units.Bytes{}
			}
			// With no size the disk stays as it is.
			disk.Source, disk.FromImage = s.volume(d).Data(), store.StartsFromImage(d)
			desired.Capacities[d.Name], _ = s.volume(d).Size()
		}
	}
}
