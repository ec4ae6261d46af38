package login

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

// The SFTP requests that make a file, with the place of its path among their strings.
var creatingRequests = map[byte]int{3: 0, 20: 1} // SSH_FXP_OPEN and SSH_FXP_SYMLINK

func serveFiles() error {
	enter(account())
	var requests io.Reader = os.Stdin
	if name := os.Getenv(guestcmd.TempFileVariable); name != "" {
		// A hang-up also ends the input, which stops the server once it has done what it was asked.
		ossignal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
		drafts := &draftTracker{requests: os.Stdin, name: name}
		defer drafts.remove()
		requests = drafts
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

// draftTracker passes SFTP requests on, and notes where the last file of that name was made.
type draftTracker struct {
	requests io.Reader
	name     string
	unread   bytes.Buffer
	last     string
}

func (d *draftTracker) Read(p []byte) (int, error) {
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

// remove finds nothing if the draft was finished.
func (d *draftTracker) remove() { _ = os.Remove(d.last) }

// createdPath returns "" for a request that makes no file.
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
