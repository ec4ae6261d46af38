// Package resize brings a running VM to a size, or as near as its guest allows, and
// reports what the guest confirms.
package resize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/internal/cpulimit"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/guest"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

const (
	// patience is how long CPU, or memory, may come no closer to its goal.
	patience = 10 * time.Second
	// retryInterval is how often a guest that makes no progress is asked again.
	retryInterval = 250 * time.Millisecond
	// settleTimeout bounds the stock-taking after a resize that fell short.
	settleTimeout = 3 * time.Second
)

var errNoProgress = fmt.Errorf("no progress for %s", patience)

// Resizer resizes one VM. It is not safe for concurrent use.
type Resizer struct {
	QEMU    *qemu.Process
	Agent   *guest.Agent
	Machine runnerapi.Machine
	// Dir is the runner's directory.
	Dir string
	// Report is told of every change.
	Report func(runnerapi.Resources)
	// Now is what the VM has.
	Now runnerapi.Resources

	limit     cpulimit.Limit
	attempted bool
	// steering takes a guest's refusal at once, since the policy will ask again.
	steering bool
	// took is when QEMU last took a change.
	took time.Time
	// verified says of each resource whether Now is known to be what was last asked for.
	verified struct{ cpu, memory bool }
}

// Pending reports whether a request has yet to be attempted to the end.
func (r *Resizer) Pending(want runnerapi.Size, revision int64) bool {
	return !r.attempted || revision != r.Now.Revision || Clamp(want, r.Machine) != r.Now.Requested
}

// Adopt takes over a VM that has arrived: it applies the CPU quota, and leaves the outcome
// of the last resize as it was.
func (r *Resizer) Adopt(ctx context.Context) {
	if vcpus, err := r.QEMU.VCPUs(ctx); err == nil {
		r.enforce(vcpus)
		r.attempted = true
		r.Report(r.Now)
	}
}

// To resizes the VM. If ctx ends first, the attempt counts as not made, and the next one
// goes on from wherever this one got to.
func (r *Resizer) To(ctx context.Context, want runnerapi.Size, revision int64) {
	want = Clamp(want, r.Machine)
	r.Now.Resizing = r.Now.Resizing || want != r.Now.Requested || r.Now.Failure != nil
	r.Now.Requested = want
	r.Report(r.Now)

	// Plugging memory is work for the guest, so it gets the larger share of CPU for it,
	// unless that work has just failed and is likely to take long again.
	steps := []func(context.Context) *runnerapi.Problem{r.resizeCPU, r.resizeMemory}
	if want.CPU < r.Now.CPU && r.Now.Failure == nil {
		steps[0], steps[1] = steps[1], steps[0]
	}
	failure := r.run(ctx, steps)
	r.attempted = ctx.Err() == nil
	if r.attempted {
		r.Now.Resizing, r.Now.Revision, r.Now.Failure = false, revision, failure
	}
	r.Report(r.Now)
}

func (r *Resizer) run(
	ctx context.Context, steps []func(context.Context) *runnerapi.Problem,
) (failure *runnerapi.Problem) {
	for _, step := range steps {
		if problem := step(ctx); failure == nil {
			failure = problem
		} else if problem != nil {
			failure = &runnerapi.Problem{Reason: "NotResized", Message: failure.Message + "; " + problem.Message}
		}
	}
	return failure
}

// askGuest asks the guest to have a size online, and notes what it says it has, as far as
// that is possible.
func (r *Resizer) askGuest(ctx context.Context, want guestapi.Size) error {
	reply, err := r.Agent.Call(ctx,
		guestapi.Request{Op: guestapi.OpSize, Size: &want, Wait: units.ToMillis(retryInterval)})
	if got := reply.Size; got != nil {
		if _, err := r.plugged(ctx); err != nil {
			return err
		}
		r.Now.OnlineVCPUs = min(max(got.VCPUs, 1), r.Now.PluggedVCPUs)
		r.Now.OnlineMemory = r.Machine.Min.Memory + min(max(got.HotplugMemory, 0), r.Now.PluggedMemory-r.Machine.Min.Memory)
	}
	return err
}

// confirm repeats askGuest until done holds. If the time runs out, even amid a request, the
// cause is the guest's last answer, if that was a refusal.
func (r *Resizer) confirm(ctx context.Context, want guestapi.Size, done func() bool) error {
	var refusal error
	for {
		pace := time.After(retryInterval)
		err := r.askGuest(ctx, want)
		_, refused := errors.AsType[*guestapi.Error](err)
		switch answered := err == nil || refused; {
		case answered && done():
			return nil
		case answered:
			refusal = err
		case refusal == nil || ctx.Err() == nil:
			return fmt.Errorf("the guest does not answer: %w", err)
		}
		select {
		case <-pace:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return cmp.Or(refusal, context.Cause(ctx))
		}
	}
}

// withPatience returns a context that ends when progress has not been called for a while.
func withPatience(parent context.Context) (ctx context.Context, progress, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := time.AfterFunc(patience, func() { cancel(errNoProgress) })
	return ctx, func() { timer.Reset(patience) }, func() {
		timer.Stop()
		cancel(nil)
	}
}
