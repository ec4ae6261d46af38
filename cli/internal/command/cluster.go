package command

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const kubeconfigFlag, contextFlag = "kubeconfig", "context"

// ClusterBackend is a back end that a kubeconfig leads to. It is an interface so that
// bellows links no Kubernetes client.
type ClusterBackend interface {
	Backend
	// Connect is called before any other method. What is empty is chosen as kubectl would.
	Connect(kubeconfig, context, namespace string) error
	Recommendations(ctx context.Context) ([]v1.ScalingRecommendation, error)
}

// Kubectl is the program for a cluster. It returns the exit code.
func Kubectl(b ClusterBackend) int {
	const name = "kubectl bellows"
	root := newRoot("kubectl-bellows", "Inspect, enter, resize and migrate the VMs in a Kubernetes cluster", b)
	root.AddCommand(recommendCommand(b))
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: name}
	for _, cmd := range root.Commands() {
		cmd.Example = strings.ReplaceAll(cmd.Example, "  bellows ", "  "+name+" ")
	}
	// A shell completes kubectl's words, not a plugin's.
	root.CompletionOptions.DisableDefaultCmd = true
	// Help needs no cluster.
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.PersistentPreRun = func(*cobra.Command, []string) {}
	}
	flags := root.PersistentFlags()
	kubeconfig := flags.String(kubeconfigFlag, "", "the kubeconfig file (default: $KUBECONFIG, else ~/.kube/config)")
	context := flags.String(contextFlag, "", "the kubeconfig's context (default: its current one)")
	namespace := flags.StringP("namespace", "n", "", "the namespace of the VMs (default: the context's)")
	return execute(root, func() error { return b.Connect(*kubeconfig, *context, *namespace) })
}
