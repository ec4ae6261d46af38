package guestapi

import (
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"
)

// Streams is a session divided into streams, each with its own flow control. The framing
// is yamux's.
type Streams interface {
	// Open starts a stream. Only the runner does.
	Open() (net.Conn, error)
	// Accept waits for a stream. Only the agent does.
	Accept() (net.Conn, error)
	io.Closer
}

// RunnerStreams divides a session that Dial returned.
func RunnerStreams(session io.ReadWriteCloser) (Streams, error) {
	config := muxConfig()
	// An agent may keep its end open for as long as a command ignores SIGHUP.
	config.StreamCloseTimeout = 20 * time.Second
	s, err := yamux.Client(&replyOnlyConn{ReadWriteCloser: session}, config)
	if err != nil {
		return nil, err
	}
	return &runnerStreams{Session: s}, nil
}

// AgentStreams divides a session that Accept returned.
func AgentStreams(session io.ReadWriteCloser) (Streams, error) {
	return yamux.Server(session, muxConfig())
}

func muxConfig() *yamux.Config {
	c := yamux.DefaultConfig()
	c.AcceptBacklog = 16
	// A guest may be paused or starved for long, and callers have their own deadlines.
	c.EnableKeepAlive = false
	c.StreamOpenTimeout = 0
	c.ConnectionWriteTimeout = time.Hour
	c.LogOutput = io.Discard
	return c
}
