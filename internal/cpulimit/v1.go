package cpulimit

import (
	"cmp"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/bellows-vm/bellows/proto/units"
)

type v1 struct{ group cgroup1.Cgroup }

func newV1(group string) (Limit, error) {
	onlyCPU := func() ([]cgroup1.Subsystem, error) { return []cgroup1.Subsystem{cgroup1.NewCpu(mountPoint)}, nil }
	g, err := cgroup1.New(cgroup1.StaticPath(group), &specs.LinuxResources{}, cgroup1.WithHierarchy(onlyCPU))
	if err != nil {
		return nil, err
	}
	return v1{g}, nil
}

func (l v1) Set(threads []int, cpu units.MilliCPU) error {
	const unlimited int64 = -1
	quota := &specs.LinuxCPU{
		Quota: cmp.Or(quotaMicros(len(threads), cpu), new(unlimited)), Period: new(uint64(periodMicros)),
	}
	if err := l.group.Update(&specs.LinuxResources{CPU: quota}); err != nil {
		return err
	}
	for _, thread := range threads {
		if err := l.group.AddTask(cgroup1.Process{Pid: thread}); err != nil {
			return err
		}
	}
	return nil
}
