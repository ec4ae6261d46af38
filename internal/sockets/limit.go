package sockets

import (
	"errors"
	"net"
	"time"

	"golang.org/x/time/rate"
)

// acceptRetry is the pause after a failure to accept, as for lack of descriptors.
const acceptRetry = 100 * time.Millisecond

// Limit bounds the connections that any number of listeners have open together.
type Limit struct {
	open    chan struct{}
	refused func()
	reports rate.Sometimes
}

// NewLimit returns a limit that calls refused when it refuses a connection, but at most once a minute.
func NewLimit(most int, refused func()) *Limit {
	return &Limit{open: make(chan struct{}, most), refused: refused, reports: rate.Sometimes{Interval: time.Minute}}
}

// Serve calls handle for each connection until the listener is closed. One beyond the limit is reset at once.
func (l *Limit) Serve(listener net.Listener, handle func(net.Conn)) {
	Accept(listener, func(conn net.Conn) {
		started := l.Go(func() { handle(conn) })
		if !started {
			Reset(conn)
			l.reports.Do(l.refused)
		}
	})
}

// Go calls serve in a goroutine, which counts as a connection, unless the limit is reached.
func (l *Limit) Go(serve func()) (started bool) {
	select {
	case l.open <- struct{}{}:
		go func() {
			defer func() { <-l.open }()
			serve()
		}()
		return true
	default:
		return false
	}
}

// Accept calls handle for one connection after another, until the listener is closed.
func Accept(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptRetry)
			continue
		}
		handle(conn)
	}
}
