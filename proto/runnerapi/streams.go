package runnerapi

import (
	"errors"
	"io"
	"time"

	"github.com/gorilla/websocket"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

// maxCloseReason is what fits in a websocket's close message.
const maxCloseReason = 123

// Close closes a websocket, and tells the other side why unless cause is nil.
func Close(conn *websocket.Conn, cause error) {
	code, reason := websocket.CloseNormalClosure, ""
	if cause != nil {
		code, reason = websocket.CloseInternalServerErr, wire.Truncate(cause.Error(), maxCloseReason)
	}
	_ = conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, reason), time.Now().Add(time.Second))
	conn.Close()
}

// Cause turns an error from reading a websocket into the one that Close was given, or
// io.EOF if that was nil.
func Cause(err error) error {
	switch closed, ok := errors.AsType[*websocket.CloseError](err); {
	case !ok:
		return err
	case closed.Code == websocket.CloseNormalClosure:
		return io.EOF
	case closed.Code == websocket.CloseInternalServerErr:
		return errors.New(closed.Text)
	default:
		return errors.New("the connection to the runner broke")
	}
}

// ExecSender sends the frames of ExecPath.
func ExecSender(conn *websocket.Conn) *guestapi.ExecSender {
	return guestapi.NewExecSender(func(f guestapi.ExecFrame) error {
		return conn.WriteMessage(websocket.BinaryMessage, f)
	})
}

// Bytes reads and writes the messages of ConsolePath as one stream.
func Bytes(conn *websocket.Conn) io.ReadWriter { return &byteStream{conn: conn} }

type byteStream struct {
	conn   *websocket.Conn
	unread []byte
}

func (s *byteStream) Read(p []byte) (n int, err error) {
	for len(s.unread) == 0 {
		_, s.unread, err = s.conn.ReadMessage()
		if err != nil {
			return 0, Cause(err)
		}
	}
	n = copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *byteStream) Write(p []byte) (int, error) {
	if err := s.conn.WriteMessage(websocket.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}
