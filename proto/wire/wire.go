// Package wire holds what the Bellows protocols share: bounded messages and the choice of
// a version.
//
// Within a version a message may gain fields, and a reader ignores those it does not know.
package wire

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// MaxMessage is the size in bytes of the largest message of any protocol.
const MaxMessage = 1 << 20

// Versions is the range of a protocol's versions that one side speaks.
type Versions struct {
	Min int `json:"min"`
	Max int `json:"max"`
}

// Negotiate returns the newest version that both sides speak.
func (v Versions) Negotiate(peer Versions) (int, error) {
	version := min(v.Max, peer.Max)
	if version < max(v.Min, peer.Min) {
		return 0, fmt.Errorf("no protocol version in common: this side speaks %d to %d, the other %d to %d",
			v.Min, v.Max, peer.Min, peer.Max)
	}
	return version, nil
}

// WriteFrame sends data with a length prefix, in one write.
func WriteFrame(w io.Writer, data []byte) error {
	if len(data) > MaxMessage {
		return tooLarge(int64(len(data)))
	}
	frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(data)), uint32(len(data)))
	_, err := w.Write(append(frame, data...))
	return err
}

// ReadFrame reads one frame and not a byte more.
func ReadFrame(r io.Reader) ([]byte, error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size > MaxMessage {
		return nil, tooLarge(int64(size))
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return nil, fmt.Errorf("a message is truncated: %w", io.ErrUnexpectedEOF)
	}
	return data, nil
}

// Write sends a message as a frame of JSON.
func Write(w io.Writer, message any) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return WriteFrame(w, data)
}

// Read receives a message that Write sent.
func Read[T any](r io.Reader) (T, error) {
	var message T
	data, err := ReadFrame(r)
	if err != nil {
		return message, err
	}
	err = json.Unmarshal(data, &message)
	return message, err
}

func tooLarge(size int64) error {
	return fmt.Errorf("a message of %d bytes is over the limit of %d", size, MaxMessage)
}

// Truncate cuts text to at most limit bytes of valid UTF-8, so that it fits a bounded field.
func Truncate(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}
