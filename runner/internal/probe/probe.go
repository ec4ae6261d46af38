// Package probe finds out whether a workload is ready, as the kubelet does for a container.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/guest"
	"github.com/bellows-vm/bellows/runner/internal/network"
)

// minInterval is the least time between the probes of a workload that is starting.
const minInterval = 200 * time.Millisecond

// Pending is why a workload that has just started is not ready.
func Pending() *runnerapi.Problem {
	return runnerapi.Problemf(runnerapi.ReasonProbePending, "the workload has not passed its readiness probe yet")
}

// Failure is why one probe failed.
type Failure struct {
	// Cause is the same for the same kind of failure. Output may differ each time.
	Cause, Output string
	TimedOut      bool
}

// Status is the combined result of the probes of one run of a workload.
type Status struct {
	Unready *runnerapi.Problem

	passedOnce          bool
	successes, failures int
	// reported is the cause that Unready gives. latest is the last one, seen repeats times in a row.
	reported, latest string
	repeats          int
}

// Resume returns a status that continues from a known readiness.
func Resume(unready *runnerapi.Problem) Status {
	return Status{Unready: unready, passedOnce: unready == nil}
}

// Delay is the time until the first probe.
func (v Status) Delay(p runnerapi.Probe) time.Duration {
	switch {
	case v.Unready == nil:
		// The VM has just migrated or resumed, and is busy with the clients that waited.
		return p.Period.Duration()
	case v.Unready.Reason == runnerapi.ReasonProbePending:
		return p.InitialDelay.Duration()
	default:
		return 0
	}
}

// Interval is the time between two probes. Until the first success it grows with the time
// spent, so that a workload is found ready at most an eighth late.
func (v Status) Interval(p runnerapi.Probe, spent time.Duration) time.Duration {
	if v.passedOnce {
		return p.Period.Duration()
	}
	return min(max(minInterval, spent/8), p.Period.Duration(), cmp.Or(p.StartInterval, p.Period).Duration())
}

// Starting reports whether a failure is still expected, after that much time.
func (v Status) Starting(p runnerapi.Probe, spent time.Duration) bool {
	return !v.passedOnce && spent < p.StartPeriod.Duration()
}

// After adds the result of a probe, which is nil for a success. Each change of Unready is
// a write to the API, so its text changes only for a new cause that lasts.
func (v Status) After(p runnerapi.Probe, f *Failure) Status {
	if f == nil {
		v.passedOnce, v.successes, v.failures, v.repeats = true, v.successes+1, 0, 0
		if v.successes >= p.SuccessThreshold {
			v.Unready = nil
		}
		return v
	}
	if f.Cause != v.latest {
		v.latest, v.repeats = f.Cause, 0
	}
	v.successes, v.failures, v.repeats = 0, v.failures+1, v.repeats+1
	if v.Unready == nil && v.failures >= p.FailureThreshold ||
		v.Unready != nil && f.Cause != v.reported && v.repeats >= max(p.FailureThreshold, 2) {
		message := "the readiness probe fails: " + f.Cause
		if f.Output != "" {
			message += ": " + f.Output
		}
		v.reported, v.Unready = f.Cause, &runnerapi.Problem{Reason: runnerapi.ReasonProbeFailed, Message: message}
	}
	return v
}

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

// run kills a command that outlasts ctx. cleanUp bounds the kill.
func (t Target) run(ctx, cleanUp context.Context, argv []string) (*Failure, error) {
	command, err := guest.StartCommand(ctx, t.Agent, guestapi.Exec{Command: guest.Argv(argv), Probe: true})
	if err != nil {
		return nil, err
	}
	go command.Feed(strings.NewReader(""))
	var output guest.Output
	exit, err := command.Wait(&output, &output)
	if err != nil && ctx.Err() != nil {
		// It may ignore the hang-up, and one such process for each probe would fill the guest.
		_ = command.Signal(cleanUp, "KILL")
	}
	if err != nil || exit.Code == 0 {
		return nil, err
	}
	return &Failure{Cause: fmt.Sprint("exit code ", exit.Code), Output: output.String()}, nil
}

const (
	maxRedirects   = 10
	maxHeaderBytes = 64 << 10
)

func (t Target) get(ctx context.Context, port uint16, p runnerapi.HTTPProbe) (*Failure, error) {
	address, err := url.Parse(p.Path)
	if err != nil {
		address = &url.URL{Path: p.Path}
	}
	address.Scheme, address.Opaque, address.Host = "http", "", netip.AddrPortFrom(t.Address, port).String()
	if p.TLS {
		address.Scheme = "https"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"User-Agent": {"kube-probe/bellows"}, "Accept": {"*/*"}}
	maps.Copy(request.Header, p.Headers)
	request.Host = request.Header.Get("Host")

	response, err := t.client(ctx).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if code := response.StatusCode; code < http.StatusOK || code >= http.StatusBadRequest {
		var body guest.Output
		_, _ = io.CopyN(&body, response.Body, guest.MaxOutput)
		return &Failure{Cause: fmt.Sprint("HTTP status ", code), Output: body.String()}, nil
	}
	return nil, nil
}

// client connects only to the guest. As for the kubelet, a redirect to another host is a success and is not followed,
// and certificates are not verified.
func (t Target) client(ctx context.Context) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			// The transport's own context would outlast the probe.
			DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
				to, err := netip.ParseAddrPort(address)
				if err != nil {
					return nil, err
				}
				conn, err := t.dial(ctx, to.Port())
				if err == nil {
					context.AfterFunc(ctx, func() { conn.Close() })
				}
				return conn, err
			},
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
		},
		CheckRedirect: func(next *http.Request, before []*http.Request) error {
			if next.URL.Hostname() != t.Address.String() {
				return http.ErrUseLastResponse
			} else if len(before) >= maxRedirects {
				return errors.New("too many redirects")
			}
			return nil
		},
	}
}
