// Package installed is a real cluster with Bellows installed through its chart, for the
// tests and the benchmarks. The images are those that make images wrote.
package installed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/internal/fixture"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// Namespace is where Bellows is installed.
const Namespace = "bellows-system"

// UsagePort is where, on the control plane's machine, usage events go. A test that gives a VM
// an endpoint ID listens there.
const UsagePort = 9099

// The images that the nodes have, beside Bellows's own and cluster.BusyboxImage.
const (
	BusyboxVM  = "localhost/busybox-vm:1"
	PostgresVM = "localhost/postgres-vm:1"
	// Postgres is the plain container image, which has pgbench.
	Postgres = "localhost/postgres:1"
)

// Cluster is a cluster with Bellows in it.
type Cluster struct {
	*cluster.Cluster
	// Client is the administrator's, with no cache.
	Client client.WithWatch
	root   string
}

// Up starts a cluster in dir and installs Bellows from the work tree at root. Down removes
// it. With withPostgres the nodes also get the two Postgres images.
func Up(ctx context.Context, root, dir string, withPostgres bool, helmFlags ...string) (*Cluster, error) {
	base, err := cluster.Up(ctx, dir, io.Discard)
	if err != nil {
		return nil, err
	}
	c, err := Into(ctx, base, root, withPostgres, helmFlags...)
	if err != nil {
		return nil, errors.Join(err, base.Down())
	}
	return c, nil
}

// Into is Up for a cluster that is running, and stays so if this fails. Of root it needs only
// bin and deploy/chart.
func Into(
	ctx context.Context, base *cluster.Cluster, root string, withPostgres bool, helmFlags ...string,
) (*Cluster, error) {
	archives, _ := filepath.Glob(filepath.Join(root, "bin", "images", "*.tar"))
	if len(archives) == 0 {
		return nil, errors.New("there are no images in bin/images: run make images")
	}
	c := &Cluster{Cluster: base, root: root}
	err := c.connect()
	if err == nil {
		err = c.Load(ctx, archives...)
	}
	if err == nil {
		guests := make(chan error)
		go func() { guests <- c.loadGuests(ctx, withPostgres) }()
		err = errors.Join(c.Install(ctx, helmFlags...), <-guests)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Cluster) connect() error {
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	if err != nil {
		return err
	}
	log.SetLogger(logr.Discard())
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1.AddToScheme(scheme)); err != nil {
		return err
	}
	c.Client, err = client.NewWithWatch(config, client.Options{Scheme: scheme})
	return err
}

// Install installs the chart, or upgrades it, with helm's further flags. Emulation is allowed
// unless they say otherwise. It returns once the controller and the nodes take VMs.
func (c *Cluster) Install(ctx context.Context, flags ...string) error {
	args := []string{"upgrade", "--install", "bellows", filepath.Join(c.root, "deploy", "chart"), "--namespace",
		Namespace, "--create-namespace"}
	args = append(args, "--set", "metering.url=http://"+cluster.ListenAddress(UsagePort).String())
	args = append(args, "--set", "allowEmulation=true")
	timeout := "--timeout=" + c.Timeout(5*time.Minute).String()
	steps := []*exec.Cmd{
		c.Helm(ctx, append(args, flags...)...),
		c.Kubectl(ctx, "-n", Namespace, "rollout", "status", "deployment/bellows-controller", timeout),
		c.Kubectl(ctx, "-n", Namespace, "rollout", "status", "daemonset/bellows-node", timeout),
		c.Kubectl(ctx, "wait", "nodes", "--all", `--for=jsonpath={.status.allocatable.vm\.neon\.tech/devices}=1k`, timeout),
		c.Kubectl(ctx, "wait", "nodes", "--all",
			`--for=jsonpath={.status.allocatable.vm\.neon\.tech/disk-helper}=1k`, timeout),
	}
	for _, step := range steps {
		if _, err := Output(step); err != nil {
			return err
		}
	}
	return nil
}

// Output runs a command and returns its output. The error has what it wrote to standard error.
func Output(cmd *exec.Cmd) (string, error) {
	out, err := host.Output(cmd)
	return strings.TrimSuffix(out, "\n"), err
}

// Bellows returns a command that runs kubectl bellows, as the administrator.
func (c *Cluster) Bellows(ctx context.Context, args ...string) *exec.Cmd {
	cmd := c.Kubectl(ctx, append([]string{"bellows"}, args...)...)
	cmd.Env = append(cmd.Environ(), "KUBECONFIG="+c.Kubeconfig(),
		"PATH="+filepath.Join(c.root, "bin")+":"+os.Getenv("PATH"))
	return cmd
}

func (c *Cluster) loadGuests(ctx context.Context, withPostgres bool) error {
	h, err := host.New(filepath.Join(c.root, "bin"))
	if err != nil {
		return err
	}
	defer h.Close()
	var archives []string
	next := func() string {
		archives = append(archives, filepath.Join(h.Home, fmt.Sprint(len(archives), ".tar")))
		return archives[len(archives)-1]
	}
	build := func(source, name string) error {
		_, err := Output(h.Command(ctx, "vm-builder", "--no-docker", "--src", source, "--dst", name, "--oci-archive", next()))
		return err
	}
	source, err := fixture.BusyboxImage(ctx)
	if err == nil {
		err = build(source, BusyboxVM)
	}
	if err == nil && withPostgres {
		var image registryv1.Image
		source, err = fixture.PostgresImage(ctx, io.Discard)
		if err == nil {
			image, err = onlyImage(strings.TrimPrefix(source, "oci:"))
		}
		if err == nil {
			err = errors.Join(build(source, PostgresVM), archive(ctx, image, Postgres, next()))
		}
	}
	if err != nil {
		return err
	}
	return c.Load(ctx, archives...)
}
