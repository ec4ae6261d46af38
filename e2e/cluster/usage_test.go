//go:build e2e

package cluster_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

type usageEvent struct {
	Key      string    `json:"idempotency_key"`
	Metric   string    `json:"metric"`
	Type     string    `json:"type"`
	Endpoint string    `json:"endpoint_id"`
	Start    time.Time `json:"start_time"`
	Stop     time.Time `json:"stop_time"`
	Value    int64     `json:"value"`
}

// billing is a receiver of usage events. It sees them even while it refuses them.
type billing struct {
	t              *testing.T
	mu             sync.Mutex
	open           bool
	seen, accepted map[string]usageEvent
}

func (b *billing) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body struct{ Events []usageEvent }
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil || r.URL.Path != "/usage_events" ||
		r.Header.Get("x-trace-id") == "" {
		b.t.Errorf("a request to %s with %v: %v", r.URL, r.Header, err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range body.Events {
		if before, again := b.seen[e.Key]; again && before != e || e.Type != "incremental" || e.Endpoint != "ep-web" {
			b.t.Errorf("got %+v, and under that key before %+v", e, before)
		}
		b.seen[e.Key] = e
		if b.open {
			b.accepted[e.Key] = e
		}
	}
	if !b.open {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func (b *billing) accept(open bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open = open
}

// total returns the sum of a metric, and the time that its events cover, which must have no gap.
func (b *billing) total(metric string) (sum int64, from, to time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	inOrder := func(a, b usageEvent) int {
		return a.Start.Add(a.Stop.Sub(a.Start) / 2).Compare(b.Start.Add(b.Stop.Sub(b.Start) / 2))
	}
	for _, e := range slices.SortedFunc(maps.Values(b.accepted), inOrder) {
		if e.Metric != metric {
			continue
		}
		if from.IsZero() {
			from = e.Start
		} else if !e.Start.Equal(to) {
			b.t.Errorf("%+v follows an event that stops at %s", e, to)
		}
		sum, to = sum+e.Value, e.Stop
	}
	return sum, from, to
}

func TestUsageIsBilledAndSizesAreRecommended(t *testing.T) {
	s := newParallelNamespace(t)
	b := &billing{t: t, open: true, seen: map[string]usageEvent{}, accepted: map[string]usageEvent{}}
	server := &http.Server{Handler: b}
	go server.Serve(vmtest.Must(s.cluster.Listen(cluster.UsagePort))(t)) //nolint:errcheck // It ends with Close.
	defer server.Close()

	manifest := strings.Replace(smallVM("web", lowCPURequest), "labels:",
		"annotations: {"+v1.AnnotationEndpointID+": ep-web}, labels:", 1)
	s.apply(manifest)
	s.awaitSettled("web")
	running := time.Now()
	if _, err := s.tryBellows("recommend", "web"); err == nil ||
		!strings.Contains(err.Error(), "no ScalingPolicy selects") {
		t.Errorf("recommend without a policy: %v", err)
	}
	s.apply(`{apiVersion: vm.neon.tech/v1, kind: ScalingPolicy, metadata: {name: all},
  spec: {selector: {}, mode: Recommend}}`)
	s.migrate("move", "web", "")
	outcome, _ := s.awaitOutcome("move")
	s.wantContains("the migration's outcome", outcome, "Succeeded")

	var r v1.ScalingRecommendation
	s.await("a recommendation", func() bool { return s.get("web", &r) && r.Recommended != nil })
	s.wantContains("the table", s.bellows("recommend"), "web", "0.25:0.25:", "0.75 CPU", "Low")
	patched := vmtest.Must(s.try(s.bellows("recommend", "web", "--patch"),
		"patch", "neonvm", "web", "--type=merge", "--patch-file=/dev/stdin", "--dry-run=server",
		"-o=jsonpath={.spec.guest.cpus.use}"))(t)
	vmtest.Equal(t, "the patched VM's CPUs", patched, "250m")

	// The VM ends while the receiver is down, so its last record has only the spool to wait in.
	b.accept(false)
	deleted := time.Now()
	s.kubectl("delete", "neonvm", "web")
	spooled := func() bool {
		return s.cluster.Client.Get(s.ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: "bellows-usage-spool"},
			&corev1.ConfigMap{}) == nil
	}
	s.await("the spool", spooled)
	b.accept(true)
	s.await("the spool to be delivered", func() bool { return !spooled() })

	active, from, to := b.total("active_time_seconds")
	compute, _, _ := b.total("effective_compute_seconds")
	span := int64(to.Sub(from).Seconds())
	// Stamps are whole seconds, and less than one is left over at the end.
	if from.After(running) || to.Before(deleted.Add(-2*time.Second)) || active < span-2 || active > span+1 ||
		compute != active {
		t.Errorf("%d s and %d CPU s from %s to %s, for 1 CPU from before %s to %s",
			active, compute, from, to, running, deleted)
	}
	t.Logf("%d events: %d s and %d CPU s in %d s", len(b.accepted), active, compute, span)
	s.await("the history to outlive the VM", func() bool {
		return s.get("web", &r) && r.UnusedSince != nil && r.History.Latest.Watched > 0
	})
}
