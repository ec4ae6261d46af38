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
	// answerTime outlasts the kernel's patience with a neighbour.
	answerTime = 10 * time.Second
	// knocked is how many nodes each one tries, so that the work grows with the cluster and not with its square.
	knocked       = 3
	scrapeTimeout = 5 * time.Second
)

// figures exports the node's metrics.
type figures struct {
	Config
	cache  client.Reader
	joined func() bool
	// silent is nil until the first answers are due.
	silent atomic.Pointer[[]netip.Addr]
}

func addMetrics(mgr manager.Manager, c Config, joined func() bool) error {
	f := &figures{Config: c, cache: mgr.GetClient(), joined: joined}
	return errors.Join(metrics.Registry.Register(metric.AtScrape(f.report)), mgr.Add(manager.RunnableFunc(f.keepKnocking)))
}

func (f *figures) report(report metric.Report) error {
	report(metric.NodeOverlay, metric.Flag(f.joined()))
	if silent := f.silent.Load(); silent != nil {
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
		if p := &pods.Items[i]; pod.Runner(p) != nil && p.Status.Phase != corev1.PodSucceeded &&
			p.Status.Phase != corev1.PodFailed {
			held := pod.Allocated(p)
			runners, cpu, memory = runners+1, cpu+held.Cpu().AsApproximateFloat64(), memory+held.Memory().AsApproximateFloat64()
		}
	}
	report(metric.NodeRunners, runners)
	report(metric.NodeCPU, cpu)
	report(metric.NodeMemory, memory)
	return nil
}

// keepKnocking finds out whether the tunnel gets through, which its configuration cannot tell.
func (f *figures) keepKnocking(ctx context.Context) error {
	for {
		var leases coordinationv1.LeaseList
		err := f.cache.List(ctx, &leases, client.UnsafeDisableDeepCopy)
		peers, wait := nextNodes(f.Node, leases.Items), answerTime
		// Without the overlay's route, a knock would leave by another.
		trying := err == nil && f.joined()
		if trying {
			overlay.Knock(peers)
		} else {
			wait = time.Second
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
		}
		if silent, err := overlay.Silent(peers); err == nil && trying {
			f.silent.Store(&silent)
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
	return slices.Concat(others[at:], others[:at])[:min(len(others), knocked)]
}
