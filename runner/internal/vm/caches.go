package vm

import (
	"context"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/guest"
)

// cacheWait is how long a shrink waits for the workload's own caches to go first.
const cacheWait = 2 * time.Second

// caches is what the workload's own caches should be, and the agent's last word on them.
type caches struct {
	// want is nil to leave them alone.
	want *guestapi.Caches
	// asked counts the wishes for a word, and answered those that said is an answer to.
	asked, answered int
	wait            time.Duration
	said            string
}

// fitCaches has the caches suit that much memory, and does not wait for them.
func (r *Runner) fitCaches(memory units.Bytes) {
	var want *guestapi.Caches
	if s := r.desired.Get().Autoscaling; s != nil && s.Postgres != nil {
		want = &guestapi.Caches{Memory: memory, Postgres: *s.Postgres}
	}
	if was := r.caches.Get().want; (want == nil) != (was == nil) || want != nil && *want != *was {
		r.caches.Update(func(c *caches) { c.want, c.asked, c.wait = want, c.asked+1, 0 })
	}
}

func (r *Runner) shrinkCaches(ctx context.Context, memory units.Bytes) {
	r.fitCaches(memory)
	r.askCaches(ctx, cacheWait)
}

// askCaches returns the agent's word on the caches, once they are applied or the wait is over.
func (r *Runner) askCaches(ctx context.Context, wait time.Duration) string {
	if r.caches.Get().want == nil {
		return ""
	}
	var ticket int
	r.caches.Update(func(c *caches) {
		c.asked, c.wait = c.asked+1, max(c.wait, wait)
		ticket = c.asked
	})
	ctx, cancel := context.WithTimeout(ctx, wait+askTimeout)
	defer cancel()
	c, _ := r.caches.WaitFor(ctx, func(c caches) bool { return c.answered >= ticket })
	return c.said
}

// tellCaches is the only one to speak to the agent of them, so that its last word is the newest.
func (r *Runner) tellCaches(ctx context.Context) {
	for {
		c, err := r.caches.WaitFor(ctx, func(c caches) bool { return c.asked > c.answered })
		if err != nil || ctx.Err() != nil {
			return
		}
		reply, _ := r.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpCaches, Caches: c.want, Wait: units.ToMillis(c.wait)})
		r.caches.Update(func(now *caches) {
			now.answered, now.said = c.asked, guest.Printable(reply.Caches)
			if now.asked == c.asked {
				now.wait = 0
			}
		})
	}
}
