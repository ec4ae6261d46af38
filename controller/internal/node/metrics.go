package node

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/bellows-vm/bellows/controller/internal/ipam"
	"github.com/bellows-vm/bellows/controller/internal/overlay"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/metric"
	"github.com/bellows-vm/bellows/internal/nodekvm"
	"github.com/bellows-vm/bellows/internal/runnerpod"
)

const (
	// probeTimeout is longer than the kernel takes to give up on a neighbour.
	probeTimeout = 10 * time.Second
	// probedPeers is how many nodes each node probes, so that the work grows with the cluster and not with its square.
	probedPeers   = 3
	scrapeTimeout = 5 * time.Second
)

// exporter exports the node's metrics.
type exporter struct {
	Config
	cache  client.Reader
	joined func() bool
	// unreachable is nil until the first probe has finished.
	unreachable atomic.Pointer[[]netip.Addr]
}

func addMetrics(mgr manager.Manager, c Config, joined func() bool) error {
	f := &exporter{Config: c, cache: mgr.GetClient(), joined: joined}
	return errors.Join(metrics.Registry.Register(metric.AtScrape(f.report)), mgr.Add(manager.RunnableFunc(f.probeTunnel)))
}

func (f *exporter) report(report metric.Report) error {
	report(metric.NodeOverlay, metric.Flag(f.joined()))
	if silent := f.unreachable.Load(); silent != nil {
		report(metric.NodeUnreachable, float64(len(*silent)))
	}

	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	var self corev1.Node
	err := f.cache.Get(ctx, client.ObjectKey{Name: f.Node}, &self)
	if err != nil {
		return err
	}
	report(metric.NodeKVM, metric.Flag(nodekvm.Problem(&self) == ""))
	report(metric.NodeKVMFailed, metric.Flag(self.Annotations[nodekvm.FailureAnnotation] != ""))

	var pods corev1.PodList
	if err := f.cache.List(ctx, &pods, client.HasLabels{runnerpod.RunnerLabel}, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	var runners, cpu, memory float64
	for i := range pods.Items {
		if p := &pods.Items[i]; p.Status.Phase != corev1.PodSucceeded && p.Status.Phase != corev1.PodFailed {
			held := pod.Allocated(p)
			runners, cpu, memory = runners+1, cpu+held.Cpu().AsApproximateFloat64(), memory+held.Memory().AsApproximateFloat64()
		}
	}
	report(metric.NodeRunners, runners)
	report(metric.NodeCPU, cpu)
	report(metric.NodeMemory, memory)
	return nil
}

// probeTunnel checks whether packets get through the tunnel, which its configuration cannot show.
func (f *exporter) probeTunnel(ctx context.Context) error {
	for {
		var leases coordinationv1.LeaseList
		err := f.cache.List(ctx, &leases, client.UnsafeDisableDeepCopy)
		peers, wait := nextNodes(f.Node, leases.Items), probeTimeout
		// Without the overlay's route, a probe would leave by the default route.
		trying := err == nil && f.joined()
		if trying {
			overlay.Probe(peers)
		} else {
			wait = time.Second
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
		}
		if silent, err := overlay.Unreachable(peers); err == nil && trying {
			f.unreachable.Store(&silent)
		}
	}
}

// nextNodes returns the overlay addresses that follow a node's own, in a ring.
func nextNodes(self string, leases []coordinationv1.Lease) []netip.Addr {
	var own netip.Addr
	var others []netip.Addr
	for i := range leases {
		switch holder, _ := ipam.HolderOf(&leases[i]); {
		case holder.Kind != ipam.KindNode:
		case holder.Name == self:
			own = ipam.AddressOf(&leases[i])
		default:
			others = append(others, ipam.AddressOf(&leases[i]))
		}
	}
	slices.SortFunc(others, netip.Addr.Compare)
	at, _ := slices.BinarySearchFunc(others, own, netip.Addr.Compare)
	return slices.Concat(others[at:], others[:at])[:min(len(others), probedPeers)]
}
