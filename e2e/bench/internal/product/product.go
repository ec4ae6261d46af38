// Package product is the benchmark's Bellows side. Each operation is one whole bellows
// command, as a user would run it.
package product

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/bellows-vm/bellows/e2e/bench/internal/subject"
	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/proto/units"
)

// Side runs VMs of one shape, whose image is in the host's store.
type Side struct {
	Host *host.Host
	subject.Shape
	// Direct sends resizes to the supervisor's socket, without the bellows command.
	Direct bool
	// Volume, if set, names a volume to mount, which outlives the VM.
	Volume string
}

var started atomic.Int64

func newName() string { return fmt.Sprint("bench-", started.Add(1)) }

// publishing adds to a command the flags that publish the image's ports.
func (s Side) publishing(args ...string) []string {
	for _, port := range s.Image.Ports() {
		args = append(args, "--publish", fmt.Sprint("0:", port))
	}
	return args
}

// The settings of a shape that scales itself.
const (
	memoryTarget units.Percent = 75
	memorySlot                 = 128 * units.MiB
)

// Start implements subject.Side.
func (s Side) Start(ctx context.Context) (subject.VM, time.Duration, error) {
	v, took, err := s.Run(ctx)
	if err != nil {
		return nil, 0, err
	}
	return v, took, nil
}

// Run is Start for those who need more than a subject.VM.
func (s Side) Run(ctx context.Context) (v *VM, took time.Duration, err error) {
	name, began := newName(), time.Now()
	if s.Autoscale {
		err = s.runManifest(ctx, name, memoryTarget, memorySlot)
	} else {
		args := s.publishing("run", string(s.Image), "--detach", "--name", name,
			"--cpus", fmt.Sprintf("1:%d", s.MaxVCPUs), "--memory", fmt.Sprintf("%s:%s", s.BootMemory, s.MaxMemory))
		if s.Volume != "" {
			args = append(args, "--volume", s.Volume+":"+volumePath)
		}
		_, err = s.Host.Bellows(ctx, args...)
	}
	took = time.Since(began)
	if err != nil {
		return nil, 0, err
	}
	v, err = s.adopt(ctx, name)
	return v, took, err
}

// adopt returns the VM that has just been run, or else removes it.
func (s Side) adopt(ctx context.Context, name string) (_ *VM, err error) {
	v := &VM{side: s, name: name, vcpus: 1, ports: map[int]int{}}
	for _, port := range s.Image.Ports() {
		if err == nil {
			v.ports[port], err = s.Host.Port(ctx, name, port)
		}
	}
	if err == nil && s.Direct {
		v.direct, err = dialSupervisor(ctx, filepath.Join(v.dir(), "supervisor.sock"))
	}
	if err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return v, nil
}
