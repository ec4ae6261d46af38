package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/internal/runnerpod"
)

// deviceResource is something that any number of containers can share.
type deviceResource struct {
	Name string
	// Optional means that a node is healthy without it.
	Optional bool
	// Grant returns what a container gets, or why the node has nothing to give.
	Grant func() (*pluginapi.ContainerAllocateResponse, error)
}

// Devices is runnerpod.DevicesResource, for a host whose /dev is visible at hostDev.
func Devices(hostDev string) deviceResource {
	return deviceResource{Name: runnerpod.DevicesResource, Grant: func() (*pluginapi.ContainerAllocateResponse, error) {
		if _, err := os.Stat(filepath.Join(hostDev, "net/tun")); err != nil {
			return nil, fmt.Errorf("a VM's network needs /dev/net/tun, so load the node's tun module: %w", err)
		}
		// A VM can do without the others: it is then emulated, has a slower network, or cannot arrive by post-copy.
		return grantPresent(hostDev, "net/tun", "kvm", "vhost-net", "userfaultfd"), nil
	}}
}

// KVM is runnerpod.KVMResource, for a host whose /dev is visible at hostDev.
func KVM(hostDev string, cpuVirtualizes bool) deviceResource {
	return deviceResource{Name: runnerpod.KVMResource, Optional: true,
		Grant: func() (*pluginapi.ContainerAllocateResponse, error) {
			if !cpuVirtualizes {
				return nil, errors.New("the node's CPU has neither of the flags vmx and svm")
			}
			_, err := os.Stat(filepath.Join(hostDev, "kvm"))
			if err != nil {
				return nil, fmt.Errorf("the node has no /dev/kvm, so load kvm_intel or kvm_amd: %w", err)
			}
			return grantPresent(hostDev, "kvm", "vhost-net"), nil
		}}
}

// grantPresent grants those of the devices that the host has.
func grantPresent(hostDev string, names ...string) *pluginapi.ContainerAllocateResponse {
	grant := &pluginapi.ContainerAllocateResponse{}
	for _, name := range names {
		_, err := os.Stat(filepath.Join(hostDev, name))
		if err == nil {
			grant.Devices = append(grant.Devices, device("/dev/"+name))
		}
	}
	return grant
}

func device(path string) *pluginapi.DeviceSpec {
	return &pluginapi.DeviceSpec{HostPath: path, ContainerPath: path, Permissions: "rw"}
}

// DiskHelper installs a program into hostDir, which must have the same path on the host,
// and returns runnerpod.DiskHelperResource. Containers that have an earlier copy keep it.
func DiskHelper(program, hostDir string) (deviceResource, error) {
	installed := filepath.Join(hostDir, filepath.Base(program))
	data, err := os.ReadFile(program)
	if err == nil {
		err = atomicfile.Write(installed, data, 0o755)
	}
	if err != nil {
		return deviceResource{}, fmt.Errorf("install the disk helper: %w", err)
	}
	return deviceResource{Name: runnerpod.DiskHelperResource, Grant: func() (*pluginapi.ContainerAllocateResponse, error) {
		return &pluginapi.ContainerAllocateResponse{
			Mounts: []*pluginapi.Mount{{HostPath: installed, ContainerPath: runnerpod.DiskHelperPath, ReadOnly: true}},
		}, nil
	}}, nil
}
