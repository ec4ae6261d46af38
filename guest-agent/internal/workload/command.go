package workload

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/process"
	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/proto/vmimage"
)

// command is one of the image's scripts. It has a cgroup of its own, so that what it starts
// outlives the program's restarts and can be waited for after its shell has gone.
type command struct {
	vmimage.Command
	w      *Workload
	cgroup cgroup.Run

	mu   sync.Mutex
	last *Run
}

// run returns when the script has ended, or ctx has. A failure goes to the log and stops
// nothing, as under an init.
func (c *command) run(ctx context.Context) {
	run, err := c.start(ctx)
	if err != nil {
		if ctx.Err() == nil {
			c.report("did not start: %v", err)
		}
		return
	}
	select {
	case <-ctx.Done():
	case <-run.Done():
		// Its last words should come before what follows, but a daemon may hold the pipe.
		run.drain(100 * time.Millisecond)
		if code := run.Wait().Code; code != 0 && ctx.Err() == nil {
			c.report("ended with exit code %d", code)
		}
	}
}

func (c *command) start(ctx context.Context) (*Run, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	spec := c.w.config.spec
	spec.Argv = []string{vmimage.Shell, "-c", "--", c.Script}
	spec, err := spec.As(c.User)
	if err != nil {
		return nil, err
	}
	c.last, err = launch(c.w.output, func(stdio process.Stdio) (*process.Process, error) {
		return c.w.spawnIn(c.cgroup, spec, stdio)
	})
	return c.last, err
}

func (c *command) respawn(ctx context.Context) {
	for delay := time.Duration(0); ; {
		began := time.Now()
		c.run(ctx)
		delay = backoff.Restart(delay, time.Since(began))
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

func (c *command) report(format string, args ...any) {
	_, _ = io.WriteString(c.w.output, fmt.Sprintf("bellows: the command %q %s\n", c.Name, fmt.Sprintf(format, args...)))
}

// signal asks the script to end. A shell passes no signal on, so its whole group gets it.
// Daemons that an ended script has left get SIGTERM.
func (c *command) signal(sig syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil {
		return
	}
	select {
	case <-c.last.Done():
		for _, text := range c.processes() {
			if pid, err := strconv.Atoi(text); err == nil && pid > 1 {
				_ = syscall.Kill(pid, syscall.SIGTERM)
			}
		}
	default:
		c.last.SignalGroup(sig)
	}
}

func (c *command) processes() []string {
	pids, _ := os.ReadFile(filepath.Join(c.cgroup.Dir.Name(), "cgroup.procs"))
	return strings.Fields(string(pids))
}

// clear gives the command's processes until ctx ends, and kills the rest.
func (c *command) clear(ctx context.Context) (killed bool) {
	for len(c.processes()) > 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	killed = len(c.processes()) > 0
	if killed {
		c.report("did not end within the grace period, and was killed")
	}
	if err := c.cgroup.Destroy(); err != nil {
		log.Printf("remove the cgroup of the command %q: %v", c.Name, err)
	}
	if c.last != nil {
		c.last.drain(drainTimeout)
	}
	return killed
}
