package command

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const kubeconfigFlag, contextFlag = "kubeconfig", "context"

// ClusterBackend is a backend that a kubeconfig leads to. It is an interface so that
// bellows links no Kubernetes client.
type ClusterBackend interface {
	backend.Backend
	// Connect is called before any other method. What is empty is chosen as kubectl would.
	Connect(kubeconfig, context, namespace string) error
	Recommendations(ctx context.Context) ([]v1.ScalingRecommendation, error)
	ControllerImages(ctx context.Context) ([]string, error)
}

func inCluster(b backend.Backend) bool {
	_, is := b.(ClusterBackend)
	return is
}

// Kubectl is the program for a cluster.
func Kubectl(b ClusterBackend) Program {
	const name = "kubectl bellows"
	root := &cobra.Command{
		Use: "kubectl-bellows", Short: "Inspect, enter, resize and migrate the VMs in a Kubernetes cluster",
		Example:     "  bellows doctor\n  bellows ls -A -o wide\n  bellows top -n prod",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: name},
		// A shell completes kubectl's words, and kubectl asks this program for the rest.
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	flags := root.PersistentFlags()
	kubeconfig := flags.String(kubeconfigFlag, "", "the kubeconfig file (default: $KUBECONFIG, else ~/.kube/config)")
	context := flags.String(contextFlag, "", "the kubeconfig's context (default: its current one)")
	namespace := flags.StringP("namespace", "n", "", "the namespace of the VMs (default: the context's)")
	p := Program{Root: root, backend: b, connect: func() error { return b.Connect(*kubeconfig, *context, *namespace) }}
	p.add(lookGroup, recommendCommand(b))
	p.finish()
	for _, cmd := range append(root.Commands(), root) {
		cmd.Example = strings.ReplaceAll(cmd.Example, "  bellows ", "  "+name+" ")
	}
	return p
}
