package vm

import (
	"context"
	"reflect"
	"time"

	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/guest"
)

// cacheTuner sizes the workload's own caches, such as Postgres's, to the guest's memory. Only run talks to
// the agent, so the last request that the agent gets is the newest.
type cacheTuner struct{ watch.Value[cacheState] }

type cacheState struct {
	// want is nil to leave the caches alone.
	want *guestapi.Caches
	// wait is how long the agent may take to apply it before replying.
	wait time.Duration
	// requested and replied are sequence numbers, and reply is the agent's last reply.
	requested, replied int
	reply              string
}

// fit sizes the caches for that much memory. It does not block.
func (t *cacheTuner) fit(settings *scaling.Settings, memory units.Bytes) {
	var want *guestapi.Caches
	if settings != nil && settings.Postgres != nil {
		want = &guestapi.Caches{Memory: memory, Postgres: *settings.Postgres}
	}
	if !reflect.DeepEqual(want, t.Get().want) {
		t.Update(func(c *cacheState) { c.want, c.requested, c.wait = want, c.requested+1, 0 })
	}
}

// shrink is fit before memory is unplugged. It waits briefly for the caches to release that memory.
func (t *cacheTuner) shrink(ctx context.Context, settings *scaling.Settings, memory units.Bytes) {
	t.fit(settings, memory)
	t.sync(ctx, 2*time.Second)
}

// sync returns the agent's description of the caches, once they are applied or the wait is over.
func (t *cacheTuner) sync(ctx context.Context, wait time.Duration) string {
	if t.Get().want == nil {
		return ""
	}
	var number int
	t.Update(func(c *cacheState) {
		c.requested, c.wait = c.requested+1, max(c.wait, wait)
		number = c.requested
	})
	ctx, cancel := context.WithTimeout(ctx, wait+agentTimeout)
	defer cancel()
	c, _ := t.WaitFor(ctx, func(c cacheState) bool { return c.replied >= number })
	return c.reply
}

func (t *cacheTuner) run(ctx context.Context, agent Agent) {
	for {
		c, err := t.WaitFor(ctx, func(c cacheState) bool { return c.requested > c.replied })
		if err != nil || ctx.Err() != nil {
			return
		}
		reply, _ := agent.Call(ctx, guestapi.Request{Op: guestapi.OpCaches, Caches: c.want, Wait: units.ToMillis(c.wait)})
		t.Update(func(now *cacheState) {
			now.replied, now.reply = c.requested, guest.Printable(reply.Caches)
			if now.requested == c.requested {
				now.wait = 0
			}
		})
	}
}

// memoryCeiling is the most hotplugged memory that the guest can count on. While the guest has less, an
// allocation that does not fit waits. It is nil until set, and the guest then keeps the ceiling that it has.
type memoryCeiling struct{ watch.Value[*units.Bytes] }

// set takes the VM's total memory. It does not block.
func (c *memoryCeiling) set(memory units.Bytes, m runnerapi.Machine) {
	ceiling := hotplugged(memory, m)
	if was := c.Get(); was == nil || *was != ceiling {
		c.Set(&ceiling)
	}
}

// run is the only sender, so the last ceiling that the agent gets is the newest.
func (c *memoryCeiling) run(ctx context.Context, agent Agent) {
	for ceiling := range c.Follow(ctx) {
		if ceiling != nil {
			// If the agent rejects it, allocations simply do not wait.
			_, _ = agent.Call(ctx, guestapi.Request{Op: guestapi.OpCeiling, Ceiling: *ceiling})
		}
	}
}

func hotplugged(memory units.Bytes, m runnerapi.Machine) units.Bytes {
	return max(min(memory, m.Max.Memory)-m.Min.Memory, 0)
}
