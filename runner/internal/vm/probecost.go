package vm

import (
	"sync"
	"time"
)

// probeCost adds up the time during which a probe's command runs, and the CPU time that the VM uses meanwhile. Without
// that, a frequent or heavy probe would keep an idle VM awake.
type probeCost struct {
	mu sync.Mutex
	// wall and cpu are the totals of the probes that have ended.
	wall, cpu time.Duration
	// began is zero unless a probe is running.
	began      time.Time
	cpuAtBegin time.Duration
}

// begin and the other methods take the VM's total CPU time.
func (c *probeCost) begin(now time.Time, cpu time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.began, c.cpuAtBegin = now, cpu
}

func (c *probeCost) end(now time.Time, cpu time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wall, c.cpu = c.totals(now, cpu)
	c.began = time.Time{}
}

// without takes the probes out of a sample.
func (c *probeCost) without(s idleSample) idleSample {
	c.mu.Lock()
	defer c.mu.Unlock()
	wall, cpu := c.totals(s.at, s.cpu)
	s.probing, s.cpu = wall, s.cpu-cpu
	return s
}

func (c *probeCost) totals(now time.Time, used time.Duration) (wall, cpu time.Duration) {
	if c.began.IsZero() {
		return c.wall, c.cpu
	}
	return c.wall + max(now.Sub(c.began), 0), c.cpu + max(used-c.cpuAtBegin, 0)
}

// measureProbe counts the time until its result is called.
func (i *instance) measureProbe() (end func()) {
	before, err := i.qemu.CPUTime()
	if err != nil {
		return func() {}
	}
	i.probeCost.begin(time.Now(), before)
	return func() {
		after, _ := i.qemu.CPUTime() // A failure counts no CPU time.
		i.probeCost.end(time.Now(), after)
	}
}
