package guestapi

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
)

// LogChunk is a piece of the workload's output. An offset beyond the one that the reader
// expects means that the output in between was dropped.
type LogChunk struct {
	Offset int64
	Data   []byte
}

// Marshal returns the chunk's frame: the offset in 8 bytes, then the data.
func (c LogChunk) Marshal() []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, 8+len(c.Data)), uint64(c.Offset)), c.Data...)
}

// ParseLogChunk reads a frame that Marshal made.
func ParseLogChunk(frame []byte) (LogChunk, error) {
	if len(frame) < 8 {
		return LogChunk{}, errors.New("a log chunk has no offset")
	}
	return LogChunk{Offset: int64(binary.BigEndian.Uint64(frame)), Data: frame[8:]}, nil
}

// Exec runs a command with the workload's user, environment and directory.
type Exec struct {
	// Command is bytes, because an argument need not be UTF-8.
	Command [][]byte `json:"command"`
	// User replaces the workload's user.
	User string `json:"user,omitempty"`
	// Env adds NAME=value pairs.
	Env []string `json:"env,omitempty"`
	// Terminal, if set, gives the command a terminal of that size.
	Terminal *WindowSize `json:"terminal,omitempty"`
	// WholeOutput waits until stdout and stderr are closed, which the command's background processes may delay.
	WholeOutput bool `json:"wholeOutput,omitempty"`
	// Probe leaves the command's use of CPU out of Activity.
	Probe bool `json:"probe,omitempty"`
}

// WindowSize is a terminal's size in characters.
type WindowSize struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// ExecFrame is a frame of an exec stream: a Channel in one byte, then data.
type ExecFrame []byte

// Channel says what the data of an ExecFrame is.
type Channel byte

// The channels of an exec stream.
const (
	// Stdin carries input. A frame with no data ends it.
	Stdin Channel = iota
	// Stdout carries output. Sent to the agent, it means that the client has closed its end of stdout.
	Stdout
	Stderr
	// Resize carries a WindowSize as JSON.
	Resize
	// Exited carries an Exit as JSON. It is the last frame.
	Exited
	noChannel Channel = 0xff
)

// Split returns the frame's channel and data. A reader ignores channels that it does not know.
func (f ExecFrame) Split() (Channel, []byte) {
	if len(f) == 0 {
		return noChannel, nil
	}
	return Channel(f[0]), f[1:]
}

// ExecSender lets several goroutines send frames on one exec stream.
type ExecSender struct {
	mu   sync.Mutex
	send func(ExecFrame) error
}

// NewExecSender wraps a function that sends one frame.
func NewExecSender(send func(ExecFrame) error) *ExecSender { return &ExecSender{send: send} }

// Send sends data as one frame.
func (s *ExecSender) Send(c Channel, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.send(append(append(make(ExecFrame, 0, 1+len(data)), byte(c)), data...))
}

// Writer returns a writer to one channel.
func (s *ExecSender) Writer(c Channel) io.Writer { return channelWriter{s, c} }

type channelWriter struct {
	sender  *ExecSender
	channel Channel
}

func (w channelWriter) Write(p []byte) (n int, err error) {
	for part := range slices.Chunk(p, 32<<10) {
		if err := w.sender.Send(w.channel, part); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}
