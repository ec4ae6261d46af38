package cpulimit

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/containerd/cgroups/v3/cgroup2"

	"github.com/bellows-vm/bellows/proto/units"
)

type v2 struct{ vcpus *cgroup2.Manager }

// nearestWithCPU returns the closest cgroup, from own upwards, whose children have the CPU
// controller. A cgroup that holds processes cannot usually be that parent.
func nearestWithCPU(hierarchy fs.FS, own string) (string, error) {
	for group := path.Join("/", own); ; group = path.Dir(group) {
		enabled, _ := fs.ReadFile(hierarchy, path.Join(".", group, "cgroup.subtree_control"))
		if slices.Contains(strings.Fields(string(enabled)), "cpu") {
			return group, nil
		}
		if group == "/" {
			return "", errors.New("no cgroup above this process offers the cpu controller")
		}
	}
}

// newV2 moves the whole of QEMU, since a thread can only be in a cgroup below its process's.
func newV2(group string, pid int) (Limit, error) {
	vm, err := cgroup2.NewManager(mountPoint, group, &cgroup2.Resources{})
	if err != nil {
		return nil, err
	}
	if err := vm.AddProc(uint64(pid)); err != nil {
		return nil, err
	}
	vcpus, err := vm.NewChild(vcpuGroup, &cgroup2.Resources{})
	if err != nil {
		return nil, err
	}
	if err := vcpus.SetType(cgroup2.Threaded); err != nil {
		return nil, err
	}
	if err := vcpus.ToggleControllers([]string{"cpu"}, cgroup2.Enable); err != nil {
		return nil, err
	}
	return v2{vcpus}, nil
}

func (l v2) Set(threads []int, cpu units.MilliCPU) error {
	quota := cgroup2.NewCPUMax(quotaMicros(len(threads), cpu), new(uint64(periodMicros)))
	if err := l.vcpus.Update(&cgroup2.Resources{CPU: &cgroup2.CPU{Max: quota}}); err != nil {
		return err
	}
	for _, thread := range threads {
		if err := l.vcpus.AddThread(uint64(thread)); err != nil {
			return err
		}
	}
	return nil
}
