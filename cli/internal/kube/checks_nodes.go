package kube

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/internal/metric"
	"github.com/bellows-vm/bellows/internal/runnerpod"
)

const scrapesAtOnce = 16

// nodeChecks share what the first of them has learned.
type nodeChecks struct {
	*Cluster
	nodes []corev1.Node
	pods  []corev1.Pod
	// scraped has the metrics of each pod, or "".
	scraped []string
}

// some names a few.
func some(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func (n *nodeChecks) daemons(ctx context.Context) backend.Finding {
	var nodes corev1.NodeList
	err := n.fetch(ctx, "/api/v1/nodes", &nodes)
	n.nodes = nodes.Items
	if err == nil {
		n.pods, err = n.component(ctx, "node")
	}
	if err != nil {
		return unanswered(err)
	}
	if len(n.pods) == 0 {
		return backend.Fail("no node has the daemon", install+"; its pods need an amd64 Linux node, "+
			"and the label pod-security.kubernetes.io/enforce=privileged on their namespace")
	}
	if i := slices.IndexFunc(n.pods, func(p corev1.Pod) bool { return !ready(p) }); i >= 0 {
		return unready(n.pods[i], "the daemon on the node "+n.pods[i].Spec.NodeName)
	}
	return backend.Pass("ready on %d of %d nodes", len(n.pods), len(n.nodes))
}

func (n *nodeChecks) tun(context.Context) backend.Finding {
	var lacking []string
	for _, node := range n.nodes {
		devices := node.Status.Allocatable[runnerpod.DevicesResource]
		if devices.IsZero() && slices.ContainsFunc(n.pods, func(p corev1.Pod) bool { return p.Spec.NodeName == node.Name }) {
			lacking = append(lacking, node.Name)
		}
	}
	if lacking != nil {
		return backend.Fail(runnerpod.DevicesResource+" is not offered by "+some(lacking),
			"modprobe tun there; a kubelet may take 10 s to tell")
	}
	return backend.Pass("those nodes offer %s", runnerpod.DevicesResource)
}

func (n *nodeChecks) overlay(context.Context) backend.Finding {
	cidr, _ := netip.ParsePrefix(argument(n.pods[0], "overlay-cidr"))
	if clash := overlap(cidr, n.nodes); clash != "" {
		return backend.Fail(fmt.Sprintf("the overlay's %s overlaps %s", cidr, clash),
			"set the chart's overlay.cidr to a range that nothing else uses")
	}
	if cutOff := n.where(metric.NodeUnreachable, func(value string) bool { return value != "0" }); cutOff != nil {
		return backend.Fail("other nodes do not answer "+some(cutOff)+" through the tunnel",
			"allow UDP port "+argument(n.pods[0], "overlay-port")+" between all nodes")
	}
	if slices.Contains(n.scraped, "") {
		return backend.Pass("the nodes have joined %s", cidr)
	}
	return backend.Pass("the nodes reach each other on %s", cidr)
}

func overlap(cidr netip.Prefix, nodes []corev1.Node) string {
	for _, node := range nodes {
		for _, text := range node.Spec.PodCIDRs {
			if pods, err := netip.ParsePrefix(text); err == nil && pods.Overlaps(cidr) {
				return fmt.Sprintf("the pods' %s on %s", pods, node.Name)
			}
		}
		for _, a := range node.Status.Addresses {
			if address, err := netip.ParseAddr(a.Address); err == nil && cidr.Contains(address) {
				return fmt.Sprintf("the address %s of %s", address, node.Name)
			}
		}
	}
	return ""
}

// where names the nodes whose gauge is bad.
func (n *nodeChecks) where(m metric.Metric, bad func(value string) bool) (nodes []string) {
	for i, text := range n.scraped {
		if value, found := gauge(text, m); found && bad(value) {
			nodes = append(nodes, n.pods[i].Spec.NodeName)
		}
	}
	return nodes
}

func gauge(scraped string, m metric.Metric) (value string, found bool) {
	_, rest, found := strings.Cut(scraped, "\n"+m.Name+" ")
	value, _, _ = strings.Cut(rest, "\n")
	return value, found
}

func (n *nodeChecks) metrics(ctx context.Context) backend.Finding {
	n.scraped = make([]string, len(n.pods))
	var group errgroup.Group
	group.SetLimit(scrapesAtOnce)
	for i, p := range n.pods {
		group.Go(func() (err error) {
			n.scraped[i], err = n.scrape(ctx, p)
			if err != nil {
				return fmt.Errorf("%s: %w", p.Spec.NodeName, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return backend.Fail(fmt.Sprint("the tunnel cannot be checked without those of ", err),
			"let the API server reach the chart's node.metricsPort on the nodes, and allow this user pods/proxy")
	}
	return backend.Pass("the daemons answer")
}

// scrape waits for a daemon that has just started to have tried the tunnel.
func (n *nodeChecks) scrape(ctx context.Context, p corev1.Pod) (string, error) {
	ports := p.Spec.Containers[0].Ports
	if len(ports) == 0 {
		return "", errors.New("its daemon serves none")
	}
	name := fmt.Sprintf("%s:%d", p.Name, ports[0].ContainerPort)
	for {
		text, err := n.core.Get().Namespace(p.Namespace).Resource("pods").Name(name).SubResource("proxy").Suffix(metric.Path).
			DoRaw(ctx)
		if _, tried := gauge(string(text), metric.NodeUnreachable); err == nil && tried {
			return string(text), nil
		}
		if err == nil {
			err = pause(ctx)
		}
		if err != nil {
			return "", err
		}
	}
}
