package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/guest"
	"github.com/bellows-vm/bellows/runner/internal/network"
)

// Target is the guest that is probed.
type Target struct {
	Address netip.Addr
	Agent   guest.Opener
}

// Check probes once, and returns nil for a success.
func (t Target) Check(parent context.Context, p runnerapi.Probe) *Failure {
	ctx, cancel := context.WithTimeout(parent, p.Timeout.Duration())
	defer cancel()
	var failure *Failure
	var err error
	switch {
	case len(p.Command) > 0:
		failure, err = t.run(ctx, parent, p.Command)
	case p.HTTP != nil:
		failure, err = t.get(ctx, p.Port, *p.HTTP)
	default:
		var conn net.Conn
		conn, err = t.dial(ctx, p.Port)
		if err == nil {
			conn.Close()
		}
	}
	timeout, _ := errors.AsType[net.Error](err)
	switch errno, isErrno := errors.AsType[syscall.Errno](err); {
	case err == nil:
		return failure
	case ctx.Err() != nil || timeout != nil && timeout.Timeout():
		return &Failure{Cause: "no answer within " + p.Timeout.Duration().String(), TimedOut: true}
	case isErrno:
		return &Failure{Cause: fmt.Sprintf("port %d: %v", p.Port, errno)}
	default:
		return &Failure{Cause: "an error", Output: guest.Printable(err.Error())}
	}
}

func (t Target) dial(ctx context.Context, port uint16) (net.Conn, error) {
	marked := net.Dialer{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_IP, syscall.IP_TTL, network.ProbeTTL)
		})
	}}
	return marked.DialContext(ctx, "tcp", netip.AddrPortFrom(t.Address, port).String())
}

// run kills a command that outlasts ctx, and has until cleanUp ends for that.
func (t Target) run(ctx, cleanUp context.Context, argv []string) (*Failure, error) {
	command, err := guest.StartCommand(ctx, t.Agent, guestapi.Exec{Command: guest.Argv(argv), Probe: true})
	if err != nil {
		return nil, err
	}
	go command.Feed(strings.NewReader(""))
	var output guest.Output
	exit, err := command.Wait(&output, &output)
	if err != nil && ctx.Err() != nil {
		// It may ignore the hang-up, and one such process each period would fill the guest.
		_ = command.Signal(cleanUp, "KILL")
	}
	if err != nil || exit.Code == 0 {
		return nil, err
	}
	return &Failure{Cause: fmt.Sprint("exit code ", exit.Code), Output: output.String()}, nil
}
