package subcommand

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	ossignal "os/signal"
	"path"
	"syscall"

	"github.com/pkg/sftp"

	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/proto/wire"
)

// creatingRequests maps the SFTP requests that create a file to the index of the path among their strings.
var creatingRequests = map[byte]int{3: 0, 20: 1} // SSH_FXP_OPEN and SSH_FXP_SYMLINK

func serveFiles() error {
	enterHome(account())
	var requests io.Reader = os.Stdin
	if name := os.Getenv(guestcmd.TempFileVariable); name != "" {
		// A hang-up also closes the input, which stops the server after its pending requests.
		ossignal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
		tracker := &tempFileTracker{requests: os.Stdin, name: name}
		defer tracker.remove()
		requests = tracker
	}
	server, err := sftp.NewServer(stdio{requests, os.Stdout})
	if err == nil {
		err = server.Serve()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// tempFileTracker passes SFTP requests through, and records where the last file with that name was created.
type tempFileTracker struct {
	requests io.Reader
	name     string
	unread   bytes.Buffer
	last     string
}

func (d *tempFileTracker) Read(p []byte) (int, error) {
	if d.unread.Len() == 0 {
		// SFTP frames packets as package wire does.
		request, err := wire.ReadFrame(d.requests)
		if err != nil {
			return 0, err
		}
		if made := createdPath(request); path.Base(made) == d.name {
			d.last = made
		}
		_ = wire.WriteFrame(&d.unread, request)
	}
	return d.unread.Read(p)
}

// remove deletes a partial file. A complete one has already been renamed.
func (d *tempFileTracker) remove() { _ = os.Remove(d.last) }

// createdPath returns "" for a request that creates no file.
func createdPath(request []byte) string {
	const typeAndID, lengthSize = 5, 4
	if len(request) < typeAndID {
		return ""
	}
	place, creates := creatingRequests[request[0]]
	for rest := request[typeAndID:]; creates && len(rest) >= lengthSize; place-- {
		end := min(lengthSize+int(binary.BigEndian.Uint32(rest)), len(rest))
		if place == 0 {
			return string(rest[lengthSize:end])
		}
		rest = rest[end:]
	}
	return ""
}
