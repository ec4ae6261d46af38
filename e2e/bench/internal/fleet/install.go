package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const webhookPort = int64(9443)

// install creates what is in the install file and the fleet's namespace. It returns the
// arguments that the controller's Deployment has, with emulation allowed: no simulated node has KVM.
func install(ctx context.Context, c client.Client, dir string) (args []string, err error) {
	crds, err1 := os.ReadFile(filepath.Join(dir, "crds.yaml"))
	rest, err2 := os.ReadFile(filepath.Join(dir, "install.yaml"))
	err = errors.Join(err1, err2)
	if err != nil {
		return nil, err
	}
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(slices.Concat(crds, rest))); ; {
		var o unstructured.Unstructured
		if err := decoder.Decode(&o.Object); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", dir, err)
		}
		switch o.GetKind() {
		case "", "DaemonSet":
		case "Deployment":
			var d appsv1.Deployment
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &d)
			if err == nil {
				args = slices.Concat(d.Spec.Template.Spec.Containers[0].Args, []string{"--allow-emulation=true"})
			}
		default:
			err = routeWebhooks(&o)
			if err == nil {
				err = c.Create(ctx, &o)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("install %s %s: %w", o.GetKind(), o.GetName(), err)
		}
	}
	err = errors.Join(
		c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}),
		c.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}}))
	if err != nil {
		return nil, err
	}
	return args, poll(ctx, func(ctx context.Context) (bool, error) {
		return errors.Join(c.List(ctx, &v1.VirtualMachineList{}), c.List(ctx, &v1.VirtualMachineMigrationList{}),
			c.List(ctx, &v1.VirtualMachineSnapshotList{}),
			c.List(ctx, &v1.ScalingPolicyList{}), c.List(ctx, &v1.ScalingRecommendationList{})) == nil, nil
	})
}

// routeWebhooks leads the API server to a controller that is beside it, and in no pod.
func routeWebhooks(o *unstructured.Unstructured) error {
	if o.GetKind() == "Service" {
		o.Object["spec"] = map[string]any{"type": string(corev1.ServiceTypeExternalName), "externalName": "127.0.0.1"}
	}
	hooks, _ := o.Object["webhooks"].([]any)
	for _, hook := range hooks {
		if err := unstructured.SetNestedField(hook.(map[string]any), webhookPort, "clientConfig",
			"service", "port"); err != nil {
			return err
		}
	}
	return nil
}
