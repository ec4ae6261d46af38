package guestapi

import (
	"bytes"
	"crypto/rand"
	"io"
	"sync"
)

// On the port, escape starts a two-byte code. So a marker is recognised wherever the bytes
// before it were cut off, and no data can look like one.
const (
	escape      = 0xfe
	codeLiteral = 0x00 // the escape byte as data
	codeMarker  = 0x01 // a session starts; its nonce follows
	nonceSize   = 16
)

// Link divides a serial port into sessions. The port has no notion of a connection: after
// a migration the agent's end is as it was, while the other end belongs to a new runner
// and the bytes in flight are gone. So a runner starts a session by sending a marker with
// a nonce, and ignores everything until the agent has sent the same marker back.
type Link struct {
	port    io.ReadWriter
	markers chan marker
	err     error // why markers was closed

	writing sync.Mutex
	current *session
}

// marker announces a session, with the data that follows it.
type marker struct {
	nonce string
	data  *io.PipeReader
}

// NewLink reads the port until that fails.
func NewLink(port io.ReadWriter) *Link {
	l := &Link{port: port, markers: make(chan marker, 1)}
	go func() {
		l.err = l.demultiplex()
		close(l.markers)
	}()
	return l
}

// Dial starts a session, ending the one before it, and waits for the agent to join or for
// cancel to be closed. It is the runner's side.
func (l *Link) Dial(cancel <-chan struct{}) (io.ReadWriteCloser, error) {
	s := &session{link: l}
	nonce := rand.Text()[:nonceSize]
	sent := make(chan error, 1)
	go func() { sent <- l.begin(s, nonce) }()
	for {
		select {
		case <-cancel:
			return nil, io.ErrClosedPipe
		case err := <-sent:
			if err != nil {
				return nil, err
			}
		case m, ok := <-l.markers:
			if !ok {
				return nil, l.err
			}
			if m.nonce == nonce {
				s.PipeReader = m.data
				return s, nil
			}
			m.data.Close()
		}
	}
}

// Accept waits for a runner to start a session, which ends the one before it. It is the
// agent's side.
func (l *Link) Accept() (io.ReadWriteCloser, error) {
	m, ok := <-l.markers
	if !ok {
		return nil, l.err
	}
	s := &session{link: l, PipeReader: m.data}
	return s, l.begin(s, m.nonce)
}

func (l *Link) begin(s *session, nonce string) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.current = s
	_, err := l.port.Write(append([]byte{escape, codeMarker}, nonce...))
	return err
}

// demultiplex passes the data after each marker to that session's reader, and drops the data of closed sessions.
func (l *Link) demultiplex() error {
	closed, out := io.Pipe()
	closed.Close()
	defer func() { out.Close() }()
	var d unescaper
	buf := make([]byte, 32<<10)
	for {
		n, err := l.port.Read(buf)
		for rest := buf[:n]; len(rest) > 0; {
			var data []byte
			var nonce string
			data, nonce, rest = d.next(rest)
			if len(data) > 0 {
				_, _ = out.Write(data)
			}
			if nonce != "" {
				out.Close()
				out = l.announce(nonce)
			}
		}
		if err != nil {
			return err
		}
	}
}

// announce offers a new session, replacing one that has not been accepted yet.
func (l *Link) announce(nonce string) *io.PipeWriter {
	select {
	case <-l.markers:
	default:
	}
	r, w := io.Pipe()
	l.markers <- marker{nonce, r}
	return w
}

// unescaper decodes the port's bytes, which arrive in arbitrary pieces.
type unescaper struct {
	escaped bool
	nonce   []byte // not nil while a marker is being read
}

// next decodes in, in place, up to the end of the first marker in it.
func (d *unescaper) next(in []byte) (data []byte, nonce string, rest []byte) {
	data = in[:0]
	for i, b := range in {
		switch {
		case b == escape:
			d.escaped, d.nonce = true, nil
		case d.escaped:
			d.escaped = false
			if b == codeMarker {
				d.nonce = make([]byte, 0, nonceSize)
			} else {
				data = append(data, escape)
			}
		case d.nonce == nil:
			data = append(data, b)
		default:
			d.nonce = append(d.nonce, b)
			if len(d.nonce) == nonceSize {
				nonce, d.nonce = string(d.nonce), nil
				return data, nonce, in[i+1:]
			}
		}
	}
	return data, "", nil
}

type session struct {
	link *Link
	*io.PipeReader
}

func (s *session) Write(p []byte) (int, error) {
	s.link.writing.Lock()
	defer s.link.writing.Unlock()
	if s.link.current != s {
		return 0, io.ErrClosedPipe
	}
	if _, err := s.link.port.Write(bytes.ReplaceAll(p, []byte{escape}, []byte{escape, codeLiteral})); err != nil {
		return 0, err
	}
	return len(p), nil
}
