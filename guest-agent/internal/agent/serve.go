package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/postgres"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

// serve answers one runner, until the next one starts its session.
func (a *agent) serve(session io.ReadWriteCloser) {
	streams, err := guestapi.AgentStreams(session)
	if err != nil {
		log.Print(err)
		return
	}
	defer streams.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for {
		stream, err := streams.Accept()
		if err != nil {
			return
		}
		order := a.streams.Add(1)
		go func() {
			defer stream.Close()
			if request, err := wire.Read[guestapi.Request](stream); err == nil {
				a.handle(ctx, stream, order, request)
			}
		}()
	}
}

// handle ignores errors in writing: they mean that the session is over, and the next one
// asks again.
func (a *agent) handle(ctx context.Context, stream io.ReadWriteCloser, order uint64, r guestapi.Request) {
	var (
		reply guestapi.Reply
		err   error
		// then goes on with the stream after a reply that is no error.
		then func()
	)
	switch {
	case r.Op == guestapi.OpHello && r.Hello != nil:
		reply.Version, err = guestapi.Versions().Negotiate(r.Hello.Versions)
		then = func() { a.sendStates(ctx, stream) }
	case r.Op == guestapi.OpClock:
		err = a.freezer.catchUp(order, r)
	case r.Op == guestapi.OpTime:
		err = a.freezer.unlessCaughtUp(order, func() error { return correctDrift(r) })
		reply.Time = time.Now()
	case r.Op == guestapi.OpFreeze:
		err = a.freezer.freeze(order)
	case r.Op == guestapi.OpBoot && r.Boot != nil:
		err = a.boot(r.Boot)
	case r.Op == guestapi.OpFiles:
		then, err = a.receiveFiles(stream, r.Mount)
	case r.Op == guestapi.OpGrow:
		err = a.grow(r)
	case r.Op == guestapi.OpStart:
		err = a.start()
	case r.Op == guestapi.OpSize && r.Size != nil && r.Size.VCPUs > 0:
		reply.Size = new(guestapi.Size)
		*reply.Size, err = a.resources.Match(order, *r.Size, r.Wait.Duration())
	case r.Op == guestapi.OpNeeded:
		reply.Needed, err = a.needed(ctx, stream, r.Size)
	case r.Op == guestapi.OpSignals:
		then, err = a.openSignals(ctx, stream)
	case r.Op == guestapi.OpCaches:
		reply.Caches, err = a.setCaches(ctx, order, r)
	case r.Op == guestapi.OpCeiling:
		a.throttle.SetCeiling(r.Ceiling)
	case r.Op == guestapi.OpBusy:
		reply.Busy = postgres.Busy()
	case r.Op == guestapi.OpOOMKill:
		err = oomKill(r.OOMKills)
	case r.Op == guestapi.OpLogs:
		then = func() { a.sendLogs(ctx, stream, r.LogOffset) }
	case r.Op == guestapi.OpExec && r.Exec != nil:
		var e *execution
		e, err = a.exec(ctx, r.Exec)
		then = func() {
			ctx, hangUp := context.WithCancel(ctx)
			a.hangUps.Store(r.ExecID, hangUp)
			defer hangUp()
			defer a.hangUps.Delete(r.ExecID)
			e.attach(ctx, stream)
		}
	case r.Op == guestapi.OpHangUp:
		if hangUp, ok := a.hangUps.Load(r.ExecID); ok {
			hangUp.(context.CancelFunc)()
		}
	case r.Op == guestapi.OpShutdown:
		a.shutdown(r.Wait.Duration())
	default:
		err = fmt.Errorf("the guest's agent does not understand the request %q", r.Op)
	}
	if err != nil && !errors.As(err, &reply.Error) {
		reply.Error = &guestapi.Error{Message: err.Error()}
	}
	_ = wire.Write(stream, reply)
	if err == nil && then != nil {
		then()
	}
}

func (a *agent) sendStates(ctx context.Context, stream io.Writer) {
	for state := range a.state.Follow(ctx) {
		if wire.Write(stream, state) != nil {
			return
		}
	}
}

func (a *agent) sendLogs(ctx context.Context, stream io.Writer, offset int64) {
	for {
		chunk, err := a.logs.Fetch(ctx, offset)
		if err != nil || wire.WriteFrame(stream, chunk.Marshal()) != nil {
			return
		}
		offset = chunk.Offset + int64(len(chunk.Data))
	}
}
