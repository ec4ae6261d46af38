package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/bellows-vm/bellows/internal/sockets"
)

const (
	kubeletSocket   = "kubelet.sock"
	registerTimeout = 10 * time.Second
	// retryInterval is short because a kubelet rejects pods whose devices it does not have.
	retryInterval = 250 * time.Millisecond
	checkInterval = time.Second
	// absentInterval is how often a node is checked for an optional resource that it lacks.
	absentInterval = 5 * time.Second
)

var errHungUp = errors.New("the kubelet hung up")

// devicePlugin keeps one Resource registered with the kubelet.
type devicePlugin struct {
	Resource deviceResource
	// Dir is the kubelet's directory for device plugins.
	Dir string
	Log *zap.Logger

	registered atomic.Bool
}

// Registered reports whether the kubelet has the resource.
func (p *devicePlugin) Registered() bool { return p.registered.Load() }

// Start serves one kubelet after another, until ctx ends.
func (p *devicePlugin) Start(ctx context.Context) error {
	log := p.Log.With(zap.String("resource", p.Resource.Name))
	var reported string
	for {
		level, message, wait := zap.WarnLevel, "not registered with the kubelet; trying again", retryInterval
		_, err := p.Resource.Grant()
		if err == nil {
			err = p.serve(ctx, log)
		} else if p.Resource.Optional {
			level, message, wait = zap.InfoLevel, "not offered", absentInterval
		}
		if p.registered.Swap(false) {
			reported = ""
		}
		if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			log.Log(level, message, zap.Error(err))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
		}
	}
}

// serve registers, and returns why that registration ended.
func (p *devicePlugin) serve(ctx context.Context, log *zap.Logger) error {
	socket := filepath.Join(p.Dir, "bellows-"+path.Base(p.Resource.Name)+".sock")
	listener, err := sockets.ListenUnix(socket)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	server := grpc.NewServer()
	defer server.Stop()
	pluginapi.RegisterDevicePluginServer(server, &pluginServer{resource: p.Resource, hungUp: func() { end(errHungUp) }})
	go func() { end(server.Serve(listener)) }()

	if err := p.register(ctx, filepath.Base(socket)); err != nil {
		return fmt.Errorf("register: %w", err)
	}
	p.registered.Store(true)
	log.Info("registered with the kubelet")

	// A kubelet that dies before it watches never hangs up, but the next one removes every socket.
	for check := time.Tick(checkInterval); ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-check:
			_, err := os.Stat(socket)
			if err == nil {
				// Hanging up withdraws a resource that the node has lost.
				_, err = p.Resource.Grant()
			}
			if err != nil {
				return err
			}
		}
	}
}

func (p *devicePlugin) register(ctx context.Context, endpoint string) error {
	conn, err := dialKubelet(filepath.Join(p.Dir, kubeletSocket))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	_, err = pluginapi.NewRegistrationClient(conn).Register(ctx, &pluginapi.RegisterRequest{
		Version: pluginapi.Version, Endpoint: endpoint, ResourceName: p.Resource.Name,
	})
	return err
}

func dialKubelet(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return sockets.DialUnix(ctx, socket)
		}))
}
