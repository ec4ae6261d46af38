// Package kube is the backend of the commands for a Kubernetes cluster. It talks to the API
// server and to nothing else, so a user can do exactly what RBAC allows.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/internal/version"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const (
	vmResource        = "virtualmachines"
	migrationResource = "virtualmachinemigrations"
)

type vmClient = gentype.ClientWithList[*v1.VirtualMachine, *v1.VirtualMachineList]

// Cluster is the VMs in one namespace.
type Cluster struct {
	// Warnings gets the API server's warnings, and failures that no caller is left to hear of.
	Warnings io.Writer

	config      *rest.Config
	namespace   string
	parameters  runtime.ParameterCodec
	core        rest.Interface
	vms, allVMs *vmClient
	migrations  *gentype.Client[*v1.VirtualMachineMigration]

	recommendations *gentype.ClientWithList[*v1.ScalingRecommendation, *v1.ScalingRecommendationList]
}

// Connect reads the kubeconfig. What is empty is chosen as kubectl would.
func (c *Cluster) Connect(kubeconfig, context, namespace string) error {
	// The client logs errors that it also returns, and would do so into a raw terminal.
	klog.SetLogger(klog.Logger{})
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: context}
	overrides.Context.Namespace = namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no cluster is configured: set KUBECONFIG, or pass --kubeconfig")
	} else if err != nil {
		return err
	}
	namespace, _, err = loader.Namespace()
	if err != nil {
		return err
	}
	return c.use(config, namespace)
}

func (c *Cluster) use(config *rest.Config, namespace string) error {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), v1.AddToScheme(scheme)); err != nil {
		return err
	}
	config.QPS, config.Burst = 50, 300 // As kubectl has.
	config.UserAgent = "kubectl-bellows/" + version.Version
	config.WarningHandler = rest.NewWarningWriter(c.Warnings, rest.WarningWriterOptions{Deduplicate: true})
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	core, coreErr := groupClient(*config, transport, "/api", corev1.SchemeGroupVersion)
	ours, oursErr := groupClient(*config, transport, "/apis", v1.GroupVersion)
	if err := errors.Join(coreErr, oursErr); err != nil {
		return err
	}
	c.config, c.namespace, c.core, c.parameters = config, namespace, core, runtime.NewParameterCodec(scheme)
	c.vms = gentype.NewClientWithList(vmResource, ours, c.parameters, namespace, empty[v1.VirtualMachine],
		empty[v1.VirtualMachineList])
	c.allVMs = gentype.NewClientWithList(vmResource, ours, c.parameters, metav1.NamespaceAll, empty[v1.VirtualMachine],
		empty[v1.VirtualMachineList])
	c.migrations = gentype.NewClient(migrationResource, ours, c.parameters, namespace, empty[v1.VirtualMachineMigration])
	c.recommendations = gentype.NewClientWithList(recommendationResource, ours, c.parameters, namespace,
		empty[v1.ScalingRecommendation], empty[v1.ScalingRecommendationList])
	return nil
}

func groupClient(
	config rest.Config, transport *http.Client, path string, group schema.GroupVersion,
) (*rest.RESTClient, error) {
	config.APIPath, config.GroupVersion = path, &group
	return rest.RESTClientForConfigAndClient(&config, transport)
}

func empty[T any]() *T { return new(T) }

// Get returns a VM.
func (c *Cluster) Get(ctx context.Context, name string) (*v1.VirtualMachine, error) {
	return c.present(c.vms.Get(ctx, name, metav1.GetOptions{}))
}

// Watch yields a VM, and again at each change, until it is deleted.
func (c *Cluster) Watch(ctx context.Context, name string) iter.Seq2[*v1.VirtualMachine, error] {
	return func(yield func(*v1.VirtualMachine, error) bool) {
		for vm, err := range follow(ctx, c.vms, name) {
			if !yield(c.present(vm, err)) {
				return
			}
		}
	}
}

// Apply changes a VM's spec with a merge patch.
func (c *Cluster) Apply(ctx context.Context, name string, change backend.Change) (*v1.VirtualMachine, error) {
	patch, err := c.mergePatch(ctx, name, change)
	if err != nil {
		return nil, err
	}
	return c.present(c.vms.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}))
}

// mergePatch names only the fields that change, so it keeps those that this release does not know.
func (c *Cluster) mergePatch(ctx context.Context, name string, change backend.Change) ([]byte, error) {
	if size, ok := change.(backend.SizeChange); ok {
		return scalePatch(size.CPUs, size.MemorySlots)
	}
	vm, err := c.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	before, err := json.Marshal(vm)
	if err := errors.Join(err, change.Apply(vm)); err != nil {
		return nil, err
	}
	after, err := json.Marshal(vm)
	if err != nil {
		return nil, err
	}
	return jsonpatch.CreateMergePatch(before, after)
}

// scalePatch names no other field, so it needs no retry and undoes nobody's change.
func scalePatch(cpus v1.CPU, memorySlots int32) ([]byte, error) {
	type fields = map[string]any
	guest := fields{}
	if cpus != 0 {
		guest["cpus"] = fields{"use": cpus}
	}
	if memorySlots != 0 {
		guest["memorySlots"] = fields{"use": memorySlots}
	}
	patch, err := json.Marshal(fields{"spec": fields{"guest": guest}})
	if err != nil {
		return nil, fmt.Errorf("encode the new size: %w", err)
	}
	return patch, nil
}

// present turns the API server's answer into the commands'.
func (c *Cluster) present(vm *v1.VirtualMachine, err error) (*v1.VirtualMachine, error) {
	if err != nil {
		return nil, c.explain(err)
	}
	complete(vm)
	return vm, nil
}

// complete restores the kind, which decoding drops, and the defaults, which a VM lacks if it
// was stored while the webhook was away.
func complete(vm *v1.VirtualMachine) {
	vm.TypeMeta = v1.TypeMeta(v1.KindVirtualMachine)
	vm.Default()
}
