package kube

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/internal/nodekvm"
)

func (n *nodeChecks) kvm(ctx context.Context) backend.Finding {
	controllers, err := n.component(ctx, "controller")
	if err != nil {
		return unanswered(err)
	}
	// With no controller the settings are not known, and its own check has failed.
	allowEmulation, model := true, ""
	if len(controllers) > 0 {
		newest := slices.MaxFunc(controllers, func(a, b corev1.Pod) int {
			return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
		})
		allowEmulation, model = argument(newest, "allow-emulation") != "false", argument(newest, "cpu-model")
	}
	withDaemon := slices.DeleteFunc(slices.Clone(n.nodes), func(node corev1.Node) bool {
		return !slices.ContainsFunc(n.pods, func(p corev1.Pod) bool { return p.Spec.NodeName == node.Name })
	})
	return judgeKVM(withDaemon, allowEmulation, model)
}

// judgeKVM tells what the controller's probes have shown of the nodes.
func judgeKVM(nodes []corev1.Node, allowEmulation bool, model string) backend.Finding {
	lacking, noVhostNet, usable := nodesByReason{}, nodesByReason{}, 0
	for i := range nodes {
		node := &nodes[i]
		why := nodekvm.Problem(node)
		if why == "" && model != "" && node.Labels[nodekvm.ModelPrefix+model] == "" {
			why = "the CPU cannot run the chart's cpuModel, " + model
		}
		if why != "" {
			lacking[why] = append(lacking[why], node.Name)
			continue
		}
		usable++
		if why := nodekvm.ResultOf(node).NoVhostNet; why != "" {
			noVhostNet[why] = append(noVhostNet[why], node.Name)
		}
	}
	fix := "use metal nodes or ones with nested virtualization, with kvm_intel or kvm_amd loaded. " +
		"A probe that has failed is repeated after 10 minutes, " +
		"or when the node's annotation " + nodekvm.ResultAnnotation +
		" is removed; for one that does not finish, see the pods bellows-kvm-probe-* and the controller's log"
	if model != "" {
		fix += ". The labels " + nodekvm.ModelPrefix + "* name the models that a node can run"
	} else if !allowEmulation {
		fix += ". To emulate VMs instead, set the chart's allowEmulation to true"
	}
	switch {
	case len(lacking) == 0 && len(noVhostNet) == 0:
		return backend.Pass("QEMU has started under KVM on every one of those nodes")
	case len(lacking) == 0:
		return backend.Fail("KVM works, but VMs have a slower network, without vhost-net, "+noVhostNet.String(),
			"modprobe vhost_net there, and remove the node's annotation "+nodekvm.ResultAnnotation)
	case allowEmulation && model == "":
		return backend.Fail("VMs are emulated, which is many times slower and does not confine them, "+lacking.String(), fix)
	case usable > 0:
		return backend.Fail("VMs that ask for acceleration do not boot "+lacking.String(), fix)
	default:
		return backend.Fatal("VMs that ask for acceleration wait, as no node can run them: "+lacking.String(), fix)
	}
}

// nodesByReason has the names of nodes under what is wrong with them.
type nodesByReason map[string][]string

func (g nodesByReason) String() string {
	var groups []string
	for _, why := range slices.Sorted(maps.Keys(g)) {
		groups = append(groups, "on "+some(g[why])+" ("+why+")")
	}
	return some(groups)
}
