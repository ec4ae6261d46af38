package deviceplugin

import (
	"context"
	"strconv"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// units is more than a node has pods. The kubelet knows only devices that can be counted.
const units = 1000

// service answers one kubelet's calls.
type service struct {
	pluginapi.UnimplementedDevicePluginServer
	resource Resource
	// hungUp is called when the kubelet stops watching.
	hungUp func()
}

func (*service) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (s *service) ListAndWatch(_ *pluginapi.Empty, stream pluginapi.DevicePlugin_ListAndWatchServer) error {
	defer s.hungUp()
	devices := make([]*pluginapi.Device, units)
	for i := range devices {
		devices[i] = &pluginapi.Device{ID: strconv.Itoa(i), Health: pluginapi.Healthy}
	}
	if err := stream.Send(&pluginapi.ListAndWatchResponse{Devices: devices}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (s *service) Allocate(_ context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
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
