package subcommand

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

// connect relays standard input and output to a TCP address. It fails if the connection is reset, and resets the
// connection on a hang-up.
func connect(address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	if _, err := os.Stdout.WriteString(guestcmd.Connected); err != nil {
		return err
	}
	return sockets.Relay(context.Background(), conn, stdio{checkedStdin{}, os.Stdout})
}

type stdio struct {
	io.Reader
	io.WriteCloser
}

// checkedStdin is standard input, but turns EOF into an error after a hang-up, which closes the output first.
type checkedStdin struct{}

func (checkedStdin) Read(p []byte) (int, error) {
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
