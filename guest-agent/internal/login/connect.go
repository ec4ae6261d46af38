package login

import (
	"context"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/internal/sockets"
)

// connect fails if the connection is reset, and resets it if it is hung up.
func connect(address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	_, err = os.Stdout.WriteString(guestcmd.Connected)
	if err != nil {
		return err
	}
	return sockets.Relay(context.Background(), conn, stdio{wholeInput{}, os.Stdout})
}

type stdio struct {
	io.Reader
	io.WriteCloser
}

// wholeInput is standard input, whose end is a failure after a hang-up. That closes the output first.
type wholeInput struct{}

func (wholeInput) Read(p []byte) (int, error) {
	n, err := os.Stdin.Read(p)
	if errors.Is(err, io.EOF) {
		output := []unix.PollFd{{Fd: int32(unix.Stdout)}}
		_, _ = unix.Poll(output, 0)
		if output[0].Revents&unix.POLLERR != 0 {
			return n, unix.EPIPE
		}
	}
	return n, err
}
