package node

import (
	"context"
	"strconv"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// deviceCount is more than a node has pods. The kubelet knows only devices that can be counted.
const deviceCount = 1000

// pluginServer answers one kubelet's calls.
type pluginServer struct {
	pluginapi.UnimplementedDevicePluginServer
	resource deviceResource
	// hungUp is called when the kubelet stops watching.
	hungUp func()
}

func (*pluginServer) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (s *pluginServer) ListAndWatch(_ *pluginapi.Empty, stream pluginapi.DevicePlugin_ListAndWatchServer) error {
	defer s.hungUp()
	devices := make([]*pluginapi.Device, deviceCount)
	for i := range devices {
		devices[i] = &pluginapi.Device{ID: strconv.Itoa(i), Health: pluginapi.Healthy}
	}
	if err := stream.Send(&pluginapi.ListAndWatchResponse{Devices: devices}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (s *pluginServer) Allocate(
	_ context.Context, request *pluginapi.AllocateRequest,
) (*pluginapi.AllocateResponse, error) {
	grant, err := s.resource.Grant()
	if err != nil {
		return nil, err
	}
	response := &pluginapi.AllocateResponse{}
	for range request.GetContainerRequests() {
		response.ContainerResponses = append(response.ContainerResponses, grant)
	}
	return response, nil
}
