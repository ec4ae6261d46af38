package usage

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// round is how often the ledger is looked at. Runners close their windows on the minute, so
	// most of a fleet's records come within one.
	round = 2 * time.Second
	// longestPause bounds the back-off after failures.
	longestPause = time.Minute
	// farewellTimeout bounds the last write of a controller that is being stopped.
	farewellTimeout = 5 * time.Second
)

var log = ctrl.Log.WithName("metering")

// Collector takes records in and passes them on. Taking in never waits for the receiver.
type Collector struct {
	// receiver is nil if there are only metrics.
	receiver Receiver

	mu      sync.Mutex
	ledger  ledger
	metrics *metrics

	// These belong to Start.
	spool    spool
	restored bool
	pause    time.Duration
	retryAt  time.Time
}

// NewCollector returns a collector whose spool is in a namespace. The client must not read from a cache.
func NewCollector(receiver Receiver, live client.Client, namespace string, registry prometheus.Registerer) *Collector {
	return &Collector{
		receiver: receiver, ledger: ledger{}, metrics: newMetrics(registry), spool: spool{client: live, namespace: namespace},
	}
}

// Start delivers until ctx ends.
func (c *Collector) Start(ctx context.Context) error {
	ticker := time.NewTicker(round)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			c.step(ctx, time.Now())
		case <-ctx.Done():
			last, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
			defer cancel()
			c.keepOrphans(last)
			return nil
		}
	}
}

func (c *Collector) step(ctx context.Context, now time.Time) {
	if c.receiver != nil && !now.Before(c.retryAt) {
		if err := c.restore(ctx, now); err != nil {
			log.Error(err, "cannot read the usage that an earlier controller left undelivered")
		}
		if err := c.deliver(ctx); err == nil {
			c.pause = 0
		} else if ctx.Err() == nil {
			c.pause = min(max(2*c.pause, round), longestPause)
			c.retryAt = now.Add(c.pause)
			log.Error(err, "cannot deliver usage events", "retryAfter", c.pause.String())
		}
	}
	c.mu.Lock()
	dropped := c.ledger.prune(now)
	c.metrics.follow(c.ledger)
	c.mu.Unlock()
	if dropped > 0 {
		c.metrics.losses.Add(float64(dropped))
		log.Error(fmt.Errorf("more than %d records of ended VMs wait for the receiver", maxOrphans),
			"usage is lost", "records", dropped)
	}
	if ctx.Err() == nil && (c.pause > 0 || c.spool.stored != nil) {
		c.keepOrphans(ctx)
	}
}

func (c *Collector) restore(ctx context.Context, now time.Time) error {
	if c.restored {
		return nil
	}
	stored, err := c.spool.load(ctx)
	c.restored = err == nil
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range stored {
		c.ledger.enter(now, s, true)
	}
	return err
}

func (c *Collector) deliver(ctx context.Context) error {
	c.mu.Lock()
	rest := c.ledger.undelivered()
	c.mu.Unlock()
	for len(rest) > 0 {
		var batch []statement
		batch, rest = nextBatch(rest)
		if err := c.receiver(ctx, eventsOf(batch)); err != nil {
			c.metrics.failures.Inc()
			return err
		}
		c.metrics.delivered.Add(float64(count(batch)))
		c.mu.Lock()
		c.ledger.settle(batch)
		c.mu.Unlock()
	}
	return nil
}

// keepOrphans never replaces a spool that has not been read.
func (c *Collector) keepOrphans(ctx context.Context) {
	if c.receiver == nil {
		return
	}
	err := c.restore(ctx, time.Now())
	if err == nil {
		c.mu.Lock()
		orphans := c.ledger.orphans()
		c.mu.Unlock()
		err = c.spool.save(ctx, orphans)
	}
	if err != nil {
		log.Error(err, "the undelivered usage of ended VMs would not survive a restart")
	}
}
