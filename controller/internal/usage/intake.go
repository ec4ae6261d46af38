package usage

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/controller/internal/runners"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	// maxEndpoint keeps one VM's annotation from filling the spool, or a request.
	maxEndpoint = 256
	// replayAge is how long after its end a pod's last records are sent again by a controller
	// that has just started. It cannot know whether they were delivered.
	replayAge = 24 * time.Hour
)

// Register has the collector hear of runners and of their ends, for as long as this replica leads.
func (c *Collector) Register(ctx context.Context, m ctrl.Manager, set *runners.Set) error {
	set.Listen(c.listener(ctx, m.GetCache()))
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		pods, err := m.GetCache().GetInformer(ctx, &corev1.Pod{})
		if err != nil {
			return err
		}
		_, err = pods.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
			AddFunc: func(o any, atStart bool) { c.ended(time.Now(), o.(*corev1.Pod), atStart) },
			UpdateFunc: func(old, o any) {
				if _, already := pod.Final(old.(*corev1.Pod)); !already {
					c.ended(time.Now(), o.(*corev1.Pod), false)
				}
			},
		})
		if err != nil {
			return err
		}
		return c.Start(ctx)
	}))
}

// listener returns what takes in the runners' reports. cached finds their VMs.
func (c *Collector) listener(ctx context.Context, cached client.Reader) func(runners.Report) {
	return func(r runners.Report) {
		if u := r.Observed.Usage; u == nil || u.Boot == "" {
			return
		}
		var vm v1.VirtualMachine
		found := cached.Get(ctx, r.VM, &vm, client.UnsafeDisableDeepCopy) == nil && vm.UID == r.VMUID
		c.heard(time.Now(), r, c.endpoint(vm.Annotations), found)
	}
}

func (c *Collector) endpoint(annotations map[string]string) string {
	if c.receiver == nil {
		return ""
	}
	id := annotations[v1.AnnotationEndpointID]
	return strings.ToValidUTF8(id[:min(len(id), maxEndpoint)], "")
}

func (c *Collector) heard(now time.Time, r runners.Report, endpoint string, named bool) {
	u := r.Observed.Usage
	c.mu.Lock()
	defer c.mu.Unlock()
	if !named && c.ledger[u.Boot] == nil {
		// The VM is gone, and its pod will say whose records these are when it ends.
		return
	}
	s := statement{Boot: u.Boot, Namespace: r.VM.Namespace, Endpoint: endpoint, Records: u.Records}
	c.metrics.count(s.Namespace, c.ledger.enter(now, s, named))
	if r.Last || r.Observed.Phase == runnerapi.Ended {
		c.ledger.release(u.Boot, r.Pod)
	} else {
		c.ledger.hold(u.Boot, r.Pod, r.Acknowledge)
	}
}

// ended takes the last records from a pod's termination message, in case nobody heard them.
// The pod has its VM's annotations.
func (c *Collector) ended(now time.Time, p *corev1.Pod, atStart bool) {
	final, _ := pod.Final(p)
	u := final.Usage
	if u == nil || len(u.Records) == 0 || atStart && now.Sub(u.Records[len(u.Records)-1].Stop) > replayAge {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := statement{Boot: u.Boot, Namespace: p.Namespace, Endpoint: c.endpoint(p.Annotations), Records: u.Records}
	if fresh := c.ledger.enter(now, s, c.ledger[u.Boot] == nil); !atStart {
		c.metrics.count(s.Namespace, fresh)
	}
	c.ledger.release(u.Boot, p.UID)
}
