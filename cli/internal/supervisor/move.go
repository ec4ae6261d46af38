package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/bellows-vm/bellows/cli/internal/hostnet"
	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

// In a move to another host each supervisor drives its own runner, and the source's decides as in any migration. The
// two share one stream, which SSH carries. On it the source opens a channel for each of these.
const (
	// controlChannel carries each side's whole state, again at each change and each heartbeat.
	controlChannel = "control"
	// packetsChannel is the relay for connections that began before the move.
	packetsChannel = "packets"
	// runnerChannel is one connection of the source's runner to the target's.
	runnerChannel = "runner"
	// historyChannel brings the log and the events, once the source has written its last.
	historyChannel = "history"
)

// MoveVersions are those of the protocol between two hosts.
var MoveVersions = wire.Versions{Min: 1, Max: 1}

const (
	moveHeartbeat = time.Second
	// moveSilence is how long the other host may fail to respond before the outcome is known.
	moveSilence = 15 * time.Second
)

// sourceState is what the source's supervisor tells the target's.
type sourceState struct {
	Versions wire.Versions      `json:"versions"`
	Incoming runnerapi.Incoming `json:"incoming"`
	// PortRanges are those of the hosts that have connections to the guest. The last is for the target.
	PortRanges []hostnet.PortRange `json:"portRanges"`
	// Abort asks the target to give up, unless it has the VM.
	Abort bool `json:"abort,omitempty"`
	// Settled means that the source will never ask for the outcome again.
	Settled bool `json:"settled,omitempty"`
}

// targetState is what the target's supervisor tells the source's.
type targetState struct {
	Node string `json:"node,omitempty"`
	// These three are those of the target's runner.
	Phase     runnerapi.Phase      `json:"phase,omitempty"`
	Migration *runnerapi.Migration `json:"migration,omitempty"`
	Result    *runnerapi.Result    `json:"result,omitempty"`
	// Outcome is final.
	Outcome outcome `json:"outcome,omitempty"`
}

type outcome string

const taken, refused outcome = "taken", "refused"

// peer is the supervisor on the other host, which gets states of type L and sends those of type R.
type peer[L, R any] struct {
	session *yamux.Session
	local   watch.Value[L]
	remote  watch.Value[R]
	// lost is why no more states will come.
	lost watch.Value[error]
}

func (p *peer[L, R]) connect(
	stream *os.File, side func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error),
) error {
	defer stream.Close()
	conn, err := net.FileConn(stream)
	if err != nil {
		return err
	}
	config := yamux.DefaultConfig()
	// Relayed connections must outlast an outage of the network. SSH decides when that is too long.
	config.EnableKeepAlive, config.ConnectionWriteTimeout = false, 24*time.Hour
	config.MaxStreamWindowSize, config.LogOutput = 2<<20, io.Discard
	p.session, err = side(conn, config)
	return err
}

func (p *peer[L, R]) open(channel string) (net.Conn, error) {
	conn, err := p.session.Open()
	if err != nil {
		return nil, err
	}
	return conn, wire.Write(conn, channel)
}

// exchange sends and receives states until the peer closes the channel, or stays silent. It calls changed after each
// state that it receives, and at its end.
func (p *peer[L, R]) exchange(control net.Conn, changed func()) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer control.Close()
	go func() {
		for ctx.Err() == nil {
			state, next := p.local.Subscribe()
			if wire.Write(control, state) != nil {
				return
			}
			select {
			case <-next:
			case <-time.After(moveHeartbeat):
			}
		}
	}()
	for p.lost.Get() == nil {
		_ = control.SetReadDeadline(time.Now().Add(moveSilence))
		switch state, err := wire.Read[R](control); {
		case errors.Is(err, yamux.ErrTimeout):
			p.lose(fmt.Errorf("the other host did not respond for %s", moveSilence))
		case err != nil:
			p.lose(errors.New("the connection between the hosts was closed"))
		default:
			p.remote.Set(state)
		}
		changed()
	}
}

func (p *peer[L, R]) lose(why error) {
	p.lost.Update(func(first *error) { *first = cmp.Or(*first, why) })
}

// failOnLoss ends any wait on a channel when the peer is lost, until the returned function is called.
func (p *peer[L, R]) failOnLoss(channel net.Conn) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	p.lost.AfterFunc(ctx, func(err error) bool { return err != nil }, func() { _ = channel.SetDeadline(time.Now()) })
	return cancel
}

// awaitLoss gives the peer time to close the control channel, which shows that it has the last state.
func (p *peer[L, R]) awaitLoss() {
	ctx, cancel := context.WithTimeout(context.Background(), moveSilence)
	defer cancel()
	_, _ = p.lost.WaitFor(ctx, func(err error) bool { return err != nil })
}
