package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const (
	// Namespace is where Bellows is installed.
	Namespace = "bellows-system"
	// AllowEmulation is the Helm flag that lets VMs run on nodes without KVM.
	AllowEmulation = "--set=allowEmulation=true"
	// UsagePort is the port on the control plane's machine to which the controller posts usage
	// events. A test that gives a VM an endpoint ID listens there.
	UsagePort = 9099
)

// Installation is a cluster with Bellows installed through its chart.
type Installation struct {
	*Cluster
	// Client has administrator rights and no cache.
	Client client.WithWatch
	// Root is the source tree whose bin/ and deploy/chart are used.
	Root string
}

// Install loads Bellows's images from root/bin/images and the image BusyboxVM, and installs the
// chart with the given Helm flags. The cluster keeps running if that fails.
func (c *Cluster) Install(ctx context.Context, root string, helmFlags ...string) (*Installation, error) {
	i, err := c.Connect(root)
	if err != nil {
		return nil, err
	}
	if err := c.LoadDir(ctx, filepath.Join(root, "bin", "images")); err != nil {
		return nil, fmt.Errorf("%w: run make images", err)
	}
	return i, errors.Join(i.LoadBusyboxVM(ctx), i.Upgrade(ctx, helmFlags...))
}

// Connect returns an Installation from root, without installing anything.
func (c *Cluster) Connect(root string) (*Installation, error) {
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	if err != nil {
		return nil, err
	}
	log.SetLogger(logr.Discard())
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	admin, err := client.NewWithWatch(config, client.Options{Scheme: scheme})
	return &Installation{c, admin, root}, err
}

// Upgrade runs helm upgrade --install, and waits until the controller and the nodes accept VMs.
func (i *Installation) Upgrade(ctx context.Context, helmFlags ...string) error {
	const allocatable = `--for=jsonpath={.status.allocatable.vm\.neon\.tech/%s}=1k`
	timeout := "--timeout=" + i.Timeout(5*time.Minute).String()
	for _, step := range []*exec.Cmd{
		i.Helm(ctx, slices.Concat([]string{
			"upgrade", "--install", "bellows", filepath.Join(i.Root, "deploy", "chart"), "--namespace", Namespace,
			"--create-namespace", "--set", "metering.url=http://" + ListenAddress(UsagePort).String(),
		}, helmFlags)...),
		i.Kubectl(ctx, "-n", Namespace, "rollout", "status", "deployment/bellows-controller", timeout),
		i.Kubectl(ctx, "-n", Namespace, "rollout", "status", "daemonset/bellows-node", timeout),
		i.Kubectl(ctx, "wait", "nodes", "--all", fmt.Sprintf(allocatable, "devices"), timeout),
		i.Kubectl(ctx, "wait", "nodes", "--all", fmt.Sprintf(allocatable, "disk-helper"), timeout),
	} {
		if err := run(step); err != nil {
			return err
		}
	}
	return nil
}

// Bellows returns a command that runs kubectl bellows, as the administrator.
func (i *Installation) Bellows(ctx context.Context, args ...string) *exec.Cmd {
	cmd := i.Kubectl(ctx, append([]string{"bellows"}, args...)...)
	cmd.Env = append(cmd.Env, "PATH="+filepath.Join(i.Root, "bin")+":"+os.Getenv("PATH"))
	return cmd
}
