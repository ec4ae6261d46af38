package node

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap/zaptest"
	"google.golang.org/grpc"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/bellows-vm/bellows/internal/runnerpod"
	"github.com/bellows-vm/bellows/internal/sockets"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

type registry struct {
	pluginapi.UnimplementedRegistrationServer
	requests chan *pluginapi.RegisterRequest
}

func (r registry) Register(_ context.Context, request *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	r.requests <- request
	return &pluginapi.Empty{}, nil
}

// startKubelet waits for a plugin to register, and connects to it.
func startKubelet(
	ctx context.Context, t *testing.T, dir, resource string,
) (plugin pluginapi.DevicePluginClient, stop func()) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*"))
	must(t, err)
	for _, socket := range paths {
		os.Remove(socket)
	}
	listener, err := sockets.ListenUnix(filepath.Join(dir, kubeletSocket))
	must(t, err)
	server, r := grpc.NewServer(), registry{requests: make(chan *pluginapi.RegisterRequest, 8)}
	pluginapi.RegisterRegistrationServer(server, r)
	go func() { _ = server.Serve(listener) }()
	for {
		select {
		case request := <-r.requests:
			if request.GetResourceName() != resource || request.GetVersion() != pluginapi.Version {
				t.Errorf("registered as %v", request)
			}
			socket := filepath.Join(dir, request.GetEndpoint())
			if _, err := os.Stat(socket); err != nil {
				continue
			}
			conn, err := dialKubelet(socket)
			must(t, err)
			return pluginapi.NewDevicePluginClient(conn), func() { server.GracefulStop(); conn.Close() }
		case <-ctx.Done():
			t.Fatal("no plugin registered")
		}
	}
}

func TestServesOneKubeletAfterAnother(t *testing.T) {
	program, hostDir, dir := filepath.Join(t.TempDir(), "bellows-disk"), t.TempDir(), t.TempDir()
	must(t, os.WriteFile(program, []byte("program"), 0o600))
	resource, err := diskHelperResource(program, hostDir)
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	ended := make(chan error)
	go func() {
		ended <- (&devicePlugin{Resource: resource, Dir: dir, Log: zaptest.NewLogger(t)}).Start(ctx)
	}()
	defer func() { cancel(); must(t, <-ended) }()

	// The second kubelet dies before it watches.
	for _, watches := range []bool{true, false, true} {
		plugin, stop := startKubelet(ctx, t, dir, runnerpod.DiskHelperResource)
		if watches {
			stream, err := plugin.ListAndWatch(ctx, &pluginapi.Empty{})
			must(t, err)
			if list, err := stream.Recv(); len(list.GetDevices()) != deviceCount {
				t.Fatalf("got %d devices, %v", len(list.GetDevices()), err)
			}
		}
		response, err := plugin.Allocate(ctx,
			&pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{}}})
		must(t, err)
		mount := response.GetContainerResponses()[0].GetMounts()[0]
		info, err := os.Stat(mount.GetHostPath())
		must(t, err)
		if info.Mode() != 0o755 || !mount.GetReadOnly() || mount.GetContainerPath() != runnerpod.DiskHelperPath {
			t.Errorf("mounts %v, with mode %s", mount, info.Mode())
		}
		stop()
	}
}

func TestDevicesAreThoseTheNodeHas(t *testing.T) {
	dev := t.TempDir()
	resource := devicesResource(dev)
	if _, err := resource.Allocate(); err == nil {
		t.Error("a node with no tun device offers it")
	}
	must(t, os.Mkdir(filepath.Join(dev, "net"), 0o700))
	var want []string
	for _, name := range []string{"net/tun", "kvm", "vhost-net", "userfaultfd"} {
		must(t, os.WriteFile(filepath.Join(dev, name), nil, 0o600))
		want = append(want, "/dev/"+name)
		grant, err := resource.Allocate()
		must(t, err)
		if !slices.EqualFunc(grant.GetDevices(), want, func(d *pluginapi.DeviceSpec, path string) bool {
			return d.GetHostPath() == path
		}) {
			t.Errorf("got %v, want %v", grant.GetDevices(), want)
		}
	}
}

func TestKVMIsOfferedOnlyWhileTheNodeHasIt(t *testing.T) {
	dev, dir := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(dev, "kvm"), nil, 0o600), os.WriteFile(filepath.Join(dev, "vhost-net"), nil, 0o600))
	_, err := kvmResource(dev, false).Allocate()
	if err == nil {
		t.Error("a node whose CPU cannot virtualize offers it")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	ended := make(chan error)
	go func() {
		ended <- (&devicePlugin{Resource: kvmResource(dev, true), Dir: dir, Log: zaptest.NewLogger(t)}).Start(ctx)
	}()
	defer func() { cancel(); must(t, <-ended) }()

	plugin, stop := startKubelet(ctx, t, dir, runnerpod.KVMResource)
	defer stop()
	stream, err := plugin.ListAndWatch(ctx, &pluginapi.Empty{})
	must(t, err)
	_, err = stream.Recv()
	must(t, err)
	response, err := plugin.Allocate(ctx,
		&pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{}}})
	must(t, err)
	if devices := response.GetContainerResponses()[0].GetDevices(); len(devices) != 2 {
		t.Errorf("grants %v", devices)
	}

	must(t, os.Remove(filepath.Join(dev, "kvm")))
	_, err = stream.Recv()
	if err == nil || ctx.Err() != nil {
		t.Errorf("the plugin did not hang up: %v", err)
	}
}
